"""A local RFC 3161 authority, which is `openssl ts` behind a port."""

import subprocess
from contextlib import contextmanager

from werkzeug import Request, Response

from support.hosting import listening

CONFIGURATION = """
[tsa]
default_tsa = local
[local]
serial = serial
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
ess_cert_id_alg = sha256
"""


def openssl(folder, command, **options):
    return subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True, **options).stdout


def make_authority(folder):
    """Returns its root certificate's file."""
    folder.mkdir()
    (folder / "tsa.cnf").write_text(CONFIGURATION)
    subject = f"-subj /CN={folder.name} -addext extendedKeyUsage=critical,timeStamping"
    openssl(folder, f"req -x509 -newkey rsa:2048 -nodes -keyout tsa.key -out tsa.pem {subject}")
    return folder / "tsa.pem"


@contextmanager
def authority(folder, tamper=lambda reply: reply):
    @Request.application
    def answer(request):
        assert request.content_type == "application/timestamp-query"
        command = "ts -reply -config tsa.cnf -signer tsa.pem -inkey tsa.key -queryfile /dev/stdin"
        return Response(tamper(openssl(folder, command, input=request.data)), mimetype="application/timestamp-reply")

    with listening(answer) as url:
        yield url
