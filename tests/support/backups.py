"""A restic repository to back up to, on disk or on an S3 server on loopback."""

import base64
import hashlib
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from pipeline.archive.backup.restic import Restic
from tests.support.home import Home, open_home_store, require_program

PASSWORD, ACCESS_KEY, SECRET_KEY = "correct-horse-battery", "backup-tester", "s3-secret-of-the-tests"
with_restic = pytest.mark.posix("restic is installed for Linux only")


class Repository:
    """A restic repository in `directory` or at the S3 `address`. `options` holds its command-line arguments."""

    def __init__(self, directory, address=None):
        require_program("restic")
        self.address, self.password_file = address or str(directory / "repository"), directory / "password"
        self.password_file.write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
        self.options = [self.address, "--password-file", self.password_file]
        self.variables = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY} if address else {}
        if address:
            lines = "".join(f'export {name}="{value}"\r\n' for name, value in self.variables.items())
            (directory / "s3.env").write_bytes(lines.encode("utf-8-sig"))
            self.options += ["--env-file", directory / "s3.env"]

    def start_restic(self, *arguments, **options):
        """Start restic on this repository, and return the process."""
        command = ["restic", "-r", self.address, "-p", self.password_file, *arguments]
        return subprocess.Popen(command, env=os.environ | self.variables, stdout=subprocess.PIPE, **options)

    def run(self, *arguments):
        """Run restic on this repository, assert that it succeeds, and return its standard output."""
        process = self.start_restic(*arguments)
        output = process.communicate()[0].decode()
        assert process.returncode == 0
        return output

    def list_snapshots(self):
        """Return the snapshots as restic lists them."""
        return json.loads(self.run("snapshots", "--json"))

    def list_files(self, kind):
        """Return the repository's files in the directory or file `kind`, smallest first."""
        path = Path(self.address, kind)
        files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
        return sorted(files, key=lambda file: file.stat().st_size)


def create_repository(home, directory):
    """Create a repository in `directory`, and name it in the policy of `home`."""
    repository = Repository(directory)
    _write_empty_repository(Path(repository.address))
    use_repository(home, repository)
    return repository


def _write_empty_repository(path):
    """Write what `restic init` does, but with the cheapest scrypt parameters.

    restic calibrates them so that each of its commands spends half a second on the password.
    """
    master_key, salt = os.urandom(64), os.urandom(64)
    encryption, mac_k, mac_r = map(_encode_base64, (master_key[:32], master_key[32:48], master_key[48:]))
    user_key = hashlib.scrypt(PASSWORD.encode(), salt=salt, n=2, r=1, p=1, dklen=64)
    data = _encrypt_json(user_key, {"encrypt": encryption, "mac": {"k": mac_k, "r": mac_r}})
    key = {"kdf": "scrypt", "N": 2, "r": 1, "p": 1, "salt": _encode_base64(salt), "data": _encode_base64(data)}
    for name in ("data", "index", "keys", "locks", "snapshots"):
        (path / name).mkdir(parents=True)
    key_file = json.dumps(key).encode()
    (path / "keys" / hashlib.sha256(key_file).hexdigest()).write_bytes(key_file)
    config = {"version": 2, "id": os.urandom(32).hex(), "chunker_polynomial": "25b468838dcb75"}
    (path / "config").write_bytes(_encrypt_json(master_key, config))


def _encode_base64(content):
    return base64.b64encode(content).decode()


def _encrypt_json(key, document):
    """Encrypt as restic does, with AES-256-CTR and Poly1305-AES. `key` is the 32-byte AES key, then `k` and `r`."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.poly1305 import Poly1305

    nonce = os.urandom(16)
    ciphertext = Cipher(algorithms.AES(key[:32]), modes.CTR(nonce)).encryptor().update(json.dumps(document).encode())
    encrypted_nonce = Cipher(algorithms.AES(key[32:48]), modes.ECB()).encryptor().update(nonce)
    return nonce + ciphertext + Poly1305.generate_tag(key[48:] + encrypted_nonce, ciphertext)


def use_repository(home, repository):
    """Name `repository` and its password file in the policy of `home`."""
    home.set_policy(backupRepository=repository.address, backupPasswordFile=str(repository.password_file))


def recover_into_new_home(repository, path, *options, code=0):
    """Return a new home at `path`, and the result of `backup recover --json` in it."""
    home = Home(path)
    return home, home.run_json("backup", "recover", *repository.options, *options, code=code)


def replay_restic(home, scratch, monkeypatch):
    """Answer the reads of the only snapshot of `home` without restic, which would take most of a fault test's time."""
    restic = Restic(open_home_store(home).policy)
    listing = restic.list_snapshots()
    (snapshot,) = listing.snapshots
    file_sizes = restic.list_files(snapshot.id)
    restic.download_snapshot(snapshot.id, str(downloaded := scratch / "downloaded"))
    monkeypatch.setattr(Restic, "check_access", lambda _: None)
    monkeypatch.setattr(Restic, "list_snapshots", lambda _: listing)
    monkeypatch.setattr(Restic, "list_files", lambda *_: file_sizes)
    copy = [shutil.which("cp"), "-a", f"{downloaded}/."]

    def copy_download(_restic, _snapshot_id, directory, _paths=()):
        return subprocess.run([*copy, directory], check=True, stderr=subprocess.PIPE, text=True).stderr

    monkeypatch.setattr(Restic, "download_snapshot", copy_download)


def read_live_root(home):
    """Return the bytes of every file in the live root, keyed by relative path."""
    return {
        path.relative_to(home.live).as_posix(): path.read_bytes() for path in home.live.rglob("*") if path.is_file()
    }


def find_free_ports(port_count):
    """Return `port_count` distinct unused ports on loopback."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(port_count)]


@contextmanager
def start_s3_server(directory):
    """Start SeaweedFS on loopback, and yield the restic address of a bucket."""
    (data_directory := directory / "s3").mkdir()
    credentials = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (data_directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    port_options = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
    command = [
        require_program("weed"),
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={data_directory}",
    ]
    command += [f"-s3.config={data_directory / 's3.json'}", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-{kind}={port}" for kind, port in ports.items()]
    with (
        (data_directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=data_directory, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_responding(f"http://127.0.0.1:{ports['s3.port']}/status"):
                assert server.poll() is None, (data_directory / "log").read_text()
                time.sleep(0.2)
            yield f"s3:http://127.0.0.1:{ports['s3.port']}/coldstore"
        finally:
            server.kill()


def _is_responding(url):
    try:
        return urlopen(url, timeout=5).status == 200
    except OSError:
        return False
