"""An SMTP server that wants STARTTLS and a password, and delivers to FOLDER/RECIPIENT/new.

As a provider would, it marks each mail as having passed DMARC.
Usage: smtp_server.py PORT FOLDER CERTIFICATE KEY PASSWORD
"""

import asyncio
import mailbox
import ssl
import sys
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult, Envelope

PORT, FOLDER, CERTIFICATE, KEY, PASSWORD = sys.argv[1:]


class Delivery:
    async def handle_DATA(self, _server: SMTP, _session: Any, envelope: Envelope) -> str:
        domain = (envelope.mail_from or "").rpartition("@")[2]
        mark = f"Authentication-Results: mx.example.net; dmarc=pass header.from={domain}\r\n"
        for recipient in envelope.rcpt_tos:
            box = mailbox.Maildir(f"{FOLDER}/{recipient}", create=False)
            box.add(mark.encode() + (envelope.original_content or b""))
        return "250 delivered"


def authenticate(*arguments: Any) -> AuthResult:
    return AuthResult(success=arguments[-1].password == PASSWORD.encode(), handled=False)


async def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATE, KEY)
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(
            Delivery(),
            hostname="localhost",
            tls_context=tls,
            require_starttls=True,
            auth_required=True,
            authenticator=authenticate,
        ),
        "127.0.0.1",
        int(PORT),
    )
    print("ready", flush=True)
    await server.serve_forever()


asyncio.run(main())
