"""The clocks and entropy that cryptography, pydantic and numpy read by themselves."""

import datetime
import time

import numpy
import pydantic_core
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

future = pydantic_core.SchemaValidator({"type": "datetime", "now_op": "future", "now_utc_offset": 0})
soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1)
for pause in (0, 1.1):
    time.sleep(pause)
    print(future.isinstance_python(soon), numpy.datetime64("now"))
print(Fernet(Fernet.generate_key()).encrypt(b"coupon"), numpy.random.default_rng().random())
print(ed25519.Ed25519PrivateKey.generate().private_bytes_raw().hex())
print(ec.generate_private_key(ec.SECP256R1()).sign(b"order", ec.ECDSA(hashes.SHA256())).hex())
