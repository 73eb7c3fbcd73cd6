"""Searching and posting, against a server on loopback that answers as GitHub documents."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote_plus

import pytest

from tests.support import DATA


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, document, headers=()):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def is_redirected(self, status):
        if is_renamed := self.path.startswith("/repos/old/name/"):
            self.reply(
                status, {"message": "Moved"}, [("Location", self.path.replace("repos/old/name", "repositories/1"))]
            )
        return is_renamed

    def do_GET(self):
        if self.is_redirected(301):
            return
        self.server.asked.append(unquote_plus(self.path))
        similar = {"number": 3, "title": "Det \x1b[31mfails", "state": "open", "html_url": "issue-3"}
        self.reply(200, {"total_count": 1, "items": [similar]} if "/search/" in self.path else self.server.posts)

    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.is_redirected(307):
            return
        post |= {"html_url": "post-1", "path": self.path, "token": self.headers["Authorization"]}
        status, message, *headers = self.server.answers.pop(0) if self.server.answers else (201, "")
        if status in (201, 502):
            self.server.posts.append(post)
        self.reply(status, post if status == 201 else {"message": message}, headers)


@pytest.fixture
def github(monkeypatch):
    shutil.copytree(DATA / "stored" / "489e217", "triage-out")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.posts, server.answers = [], [], []
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_TOKEN", "secret")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_by_default_nothing_is_sent(triage, github):
    assert "https://github.com/llvm/torch-mlir/issues/new?title=" in triage("report").out
    assert github.asked == github.posts == []


def test_search(triage, github):
    ended = triage("report", "--search")
    assert "issue-3 (open) Det [31mfails" in ended.out
    assert 'repo:llvm/torch-mlir is:issue "onnx.Det"' in github.asked[0]


def test_it_shows_what_it_sends_asks_first_and_posts_once(triage, github):
    assert (triage("report", "--post", stdin="\n").status, github.posts) == (1, [])
    ended = triage("report", "--post", stdin="y\n")
    assert "Already posted" in triage("report", "--post", "--yes").out
    (post,) = github.posts
    assert post["body"] in ended.out
    assert (post["path"], post["token"]) == ("/repos/llvm/torch-mlir/issues", "Bearer secret")


def test_a_comment_elsewhere_with_the_users_edits(triage, github):
    Path("triage-out/det/repro/issue.md").write_text("# Title\n\nMy words")
    assert triage("report", "--comment", "7", "--to", "me/fork", "--yes", "--json").json["posted"] == "post-1"
    assert github.posts[0]["path"] == "/repos/me/fork/issues/7/comments"
    assert github.posts[0]["body"].startswith("My words")


@pytest.mark.parametrize(
    ("answer", "status", "said", "posts"),
    [
        ((401, "Bad credentials"), 2, "token is wrong", 0),
        ((403, "Resource not accessible by personal access token"), 2, "may not write", 0),
        ((422, "Validation Failed"), 2, "refused the content", 0),
        (
            (403, "API rate limit exceeded", ("x-ratelimit-remaining", 0), ("x-ratelimit-reset", 2**33)),
            1,
            "Try again",
            0,
        ),
        ((429, "You have exceeded a secondary rate limit", ("retry-after", 0)), 0, "Posted", 1),
        ((502, "The post was made, and the answer was lost"), 0, "Posted", 1),
    ],
)
def test_refusals_and_retries(triage, github, answer, status, said, posts):
    github.answers.append(answer)
    ended = triage("report", "--post", "--yes")
    assert (ended.status, said in ended.out + ended.err, len(github.posts)) == (status, True, posts)


def test_a_renamed_repository(triage, github):
    assert triage("report", "--post", "--to", "old/name", "--yes", "--json").json["posted"] == "post-1"
    assert [(post["path"], post["token"]) for post in github.posts] == [("/repositories/1/issues", "Bearer secret")]
