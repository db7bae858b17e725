"""Answer with a problem document where uvicorn refuses a request before the application sees it."""

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from shiftproof.api.error_handlers import problem

_CAUSE = "This is not valid HTTP, or its URL and headers are too long. Keep a URL under 64 KiB."


class ProblemProtocol(H11Protocol):
    def send_400_response(self, msg: str) -> None:
        answer = problem(400, _CAUSE, headers={"Connection": "close"})
        head = h11.Response(status_code=400, headers=answer.raw_headers, reason=b"Bad Request")
        for event in (head, h11.Data(data=bytes(answer.body)), h11.EndOfMessage()):
            self.transport.write(self.conn.send(event) or b"")
        self.transport.close()
