"""Credentials are masked in output and in the index, and similar text is not."""

import pytest

from pipeline.util.credentials import MASK, find_credential_kinds, mask_credentials
from tests.support.home import corrupt_byte, snapshot_files


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("psql postgres://app:{}@db.example.org:5432/shop", "hunter2"),
        ("连接redis://:{}@127.0.0.1试试", "p@ss#w0rd!"),
        ('"https://me%40example.org:{}@[::1]/a@b"', "123456"),
        ("jdbc:mysql://db/shop?user=a&password={}&ssl=true", "hunter2"),
        ("curl -H 'Authorization: Bearer {}' x", "9f8e7d6c5b4a.Zz-_/+=="),
        ("authorization: bearer {}\\n", "qwErtyUiopAsdfGh"),
        ("Authorization: Basic {}", "dXNlcjpodW50ZXIy"),
        ("use {}. Then retry", "sk-sp-A1b2C3d4E5f6G7h8J9k0.q7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("密钥是{}。", "sk-ws-H.AB3DE.x9Zq.MEUCIQq7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("智谱的是{}，试试", "0f1e2d3c4b5a69788796a5b4c3d2e1f0.Qw3Er5Ty7Ui9Op1A"),
        ("OPENAI_API_KEY={}", "sk-A1b2C3d4E5f6G7h8J9k0"),
        ("AccountName=shop;AccountKey={};EndpointSuffix=core", "q7Lm2Zx9/Rt4Vb8Nc+1Kd6Qw3Er5Ty=="),
        ("export ARK_API_KEY={}\r\nls", "3f2a9c1e-7b4d-4e8a-9c21-5d6e7f8a9b0c"),
        ("MAPS_KEY = '{}'", "0f1e2d3c4b5a69788796a5b4c3d2e1f0"),
        ('{{"content": "{{\\"apiKey\\": \\"{}\\"}}"}}', "qLmZxRtVbNcKdQwErTy"),
        ("  client_secret: {} # production", "Ab8Q~q7Lm2Zx9Rt4.Vb8Nc1Kd6"),
        ('os.environ["MY_API_KEY"] = "{}"', "winter2026"),
        ('api_key: str = "{}"', "q7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("curl -H 'x-api-key: {}' x", "q7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("GET /v1?access_token={}&page=2", "q7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("API Key：{}，请保密", "q7Lm2Zx9Rt4Vb8Nc1Kd6"),
        ("DB_PASSWORD={}", "Tr0ub4dor!"),
    ],
)
def test_secret_is_masked_and_the_surrounding_text_is_preserved(text, secret):
    masked = mask_credentials(text.format(secret))
    assert masked == text.format(MASK)
    assert mask_credentials(masked) == masked
    assert len(list(find_credential_kinds(text.format(secret)))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:3000/@me and ssh://git@example.org:22/a",
        "http://localhost:3000?email=a@example.org 或 http://localhost:3000，联系a@example.org",
        "postgres://app:${PASSWORD}@db postgres://app:$PASSWORD@db postgres://app:<password>@db x://a:***@b",
        "Bearer authentication, Bearer $TOKEN, Bearer YOUR_ACCESS_TOKEN, Bearer accessToken",
        "connect(user=user, password=password)",
        'api_key = os.environ["X"]',
        "apiKey: process.env.OPENAI_API_KEY_2, secretKey: config.oauth2.s3SecretKey",
        "Client(api_key=settings.deepseek_api_key, access_key=self.s3_access_key)",
        "API_KEY = load_key_from_vault_v2(name); secret = base64.b64decode(encoded)",
        "API_KEY=$DEEPSEEK_API_KEY API_KEY=${KEY} API_KEY=your-api-key-123 API_KEY=<paste it here>",
        'api_key = "DEEPSEEK_V3_API_KEY"; PRIVATE_KEY=/etc/ssl/key2.pem',
        'CACHE_KEY = "user_profile_v2"; {"password": "Password", "key": "0f1e2d3c4b5a69788796a5b4c3d2e1f0"}',
        "apiKey: Optional[str] = None; token: CancellationTokenSource; if api_key == expected_api_key_2:",
        'private_key: Ed25519PrivateKey; META_KEY = "io.modelcontextprotocol/logLevel"',
        "sk-learn.model_selection.StratifiedGroupKFold and 0f1e2d3c4b5a69788796a5b4c3d2e1f0.json",
    ],
)
def test_text_that_only_resembles_a_secret_is_not_masked(text):
    assert mask_credentials(text) == text
    assert not list(find_credential_kinds(text))


def test_key_in_a_cwd_is_in_no_report_and_no_batch(home):
    key = "sk-" + "0a" * 16
    home.add_session(cwd=f"/work/{key}")
    home.add_session(cwd=f"/work/{key}", days=1)
    corrupt_byte(home.get_log_file(home.add_session(cwd=f"/work/{key}")))
    for command in ("plan", "sweep", "status", "usage", "doctor"):
        results = home.run(command, "--json", code=None), home.run(command, code=None)
        assert MASK in results[0].out, command
        assert key not in repr(results), command
    assert key not in repr(snapshot_files(home.cold / "batches", home.cold / "cache" / "usage.json"))


def test_assigned_key_is_neither_shown_nor_indexed(home):
    secret = "q7Lm2Zx9Rt4Vb8Nc1Kd6"
    session_id = home.add_session(f"connect with AccountKey={secret}")
    home.run_sweep()
    assert f"AccountKey={MASK}" in home.run("show", session_id).out
    assert home.search_ids(secret) == []
