import ssl
import subprocess

subprocess.run(
    "openssl req -x509 -days 1 -subj /CN=shop -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    " -passout pass:plumtree -keyout key.pem -out cert.pem".split(),
    check=True,
    capture_output=True,
)


def load(certificate, password):
    def ask():
        print("asked")
        return password or 1 / 0

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, "key.pem", ask)
    except (OSError, TypeError, ZeroDivisionError) as error:
        return type(error).__name__
    return "loaded"


print(load("absent.pem", "plumtree"))
for password in ("plumtree", b"wrong", 7, None):
    print(load("cert.pem", password))
