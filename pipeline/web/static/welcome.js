// After a redirect, a browser would still say that the request comes from wherever the link was, such as DSH.
location.replace(`/${location.hash}`);
