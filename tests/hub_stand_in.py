"""A loopback server that speaks enough of the Hub's protocol for the real client. It has no LFS or Xet."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

SHA = "a" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # repository -> name -> content
        self.private = {}
        self.commits = []
        self.fault = None  # (part of a path, a status or "drop")
        self.plain = {}  # path -> content, for use as an ordinary file host
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, path = self.server, urlparse(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if hub.fault and hub.fault[0] in path:
            return None if hub.fault[1] == "drop" else self.reply({"error": "no"}, hub.fault[1])
        if path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked.get('organization') or 'me'}/{asked['name']}"
            status = 409 if repo in hub.files else 200
            hub.files.setdefault(repo, {})
            hub.private.setdefault(repo, bool(asked.get("private")) or asked.get("visibility") == "private")
            return self.reply({"url": f"{hub.url}/{repo}"}, status)
        if "/preupload/" in path:
            files = json.loads(body)["files"]
            return self.reply(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        if found := re.fullmatch(r"/api/models/(.+)/commit/.+", path):
            entries = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            hub.files[found[1]] |= {entry["path"]: base64.b64decode(entry["content"]) for entry in entries}
            hub.commits.append(found[1])
            return self.reply({"commitUrl": f"{hub.url}/{found[1]}/commit/{SHA}", "commitOid": SHA})
        if path == "/api/validate-yaml":
            unknown = b"license: mine" in body
            return self.reply(
                {"errors": [{"message": '"license" must be one of ...'}]} if unknown else {}, 400 if unknown else 200
            )
        return self.reply({}, 404)

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        if path in hub.plain:
            return self.reply(hub.plain[path])
        found = re.fullmatch(r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if not found or found[1] not in hub.files:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        repo, action, name = found.groups()
        files = hub.files[repo]
        if action == "resolve" and name in files:
            content, headers = files[name], {"ETag": hashlib.sha1(files[name]).hexdigest(), "X_Repo_Commit": SHA}
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self.reply(content[int(span[1]) : int(span[2]) + 1], 206, **headers)
            return self.reply(content, **headers)
        if action == "tree" and not name:
            return self.reply([{"type": "file", "path": n, "size": len(c), "oid": SHA} for n, c in files.items()])
        if action in (None, "revision"):
            siblings = [{"rfilename": name} for name in files]
            return self.reply({"id": repo, "sha": SHA, "private": hub.private.get(repo, False), "siblings": siblings})
        return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=SHA)

    do_HEAD = do_GET
