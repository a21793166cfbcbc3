//! Every call and every route that the service has, and how to try them with a token.

use std::process::Command;

use countersign_client::Access;
use prost::Message as _;
use prost_types::FileDescriptorSet;

use super::*;

/// Every call as `SERVICE.METHOD`, with the names of its request's fields.
pub fn calls() -> Vec<(String, Vec<String>)> {
    let files = FileDescriptorSet::decode(countersign_proto::DESCRIPTORS).unwrap().file;
    let ours = || files.iter().filter(|file| file.package() == "countersign.v1");
    let mut calls = Vec::new();
    for service in ours().flat_map(|file| &file.service) {
        for method in &service.method {
            let name = method.input_type().rsplit('.').next().unwrap();
            let request = ours().flat_map(|file| &file.message_type).find(|message| message.name() == name);
            let fields = request.unwrap().field.iter().map(|field| field.name().to_owned());
            calls.push((format!("{}.{}", service.name(), method.name()), fields.collect()));
        }
    }
    calls
}

/// A router cannot list its routes, so they are read from the source that makes it.
pub fn routes() -> Vec<String> {
    let mut routes = Vec::new();
    let mut paths = vec![tools::repository_root().join("server/src")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let source = std::fs::read_to_string(path).unwrap();
        for rest in source.split(".route(").skip(1) {
            let route = rest.trim_start().strip_prefix('"').and_then(|rest| rest.split_once('"'));
            routes.push(route.expect("write each route's path as a literal").0.to_owned());
        }
    }
    routes.sort();
    routes.dedup();
    routes
}

impl Fleet {
    pub fn grpcurl(&self, token: &str, flags: &[&str], arguments: &[&str]) -> String {
        let home = self.service.home();
        std::fs::write(home.join("ca.pem"), Access::read(&self.service.admin_file()).unwrap().ca).unwrap();
        let mut command = Command::new(tools::find("grpcurl").unwrap());
        command.env_clear().current_dir(home).args(["-cacert", "ca.pem"]).args(flags);
        if !token.is_empty() {
            command.args(["-H", &format!("authorization: Bearer {token}")]);
        }
        let output = run(command.arg(self.service.address.to_string()).args(arguments), "").unwrap();
        output.stdout + &output.stderr
    }

    /// Returns the reply or the error. A stream that has no end is left after a while.
    pub fn call(&self, token: &str, call: &str, request: &Value) -> String {
        let time = if call.ends_with(".Watch") { "3" } else { "60" };
        std::fs::write(self.service.home().join("api.protoset"), countersign_proto::DESCRIPTORS).unwrap();
        let flags = ["-protoset", "api.protoset", "-max-time", time, "-d", &request.to_string()];
        self.grpcurl(token, &flags, &[&format!("countersign.v1.{call}")])
    }

    /// Makes a token with the flags of `token add`, and a config of its name.
    pub fn add_token(&self, name: &str, flags: &str) -> String {
        self.cli(&format!("token add {name} {flags} --out {name}"));
        Access::read(&self.service.home().join(name)).unwrap().token
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.service.http_address)
    }

    /// Signs in to the page with a token, and returns the cookie, which is empty if that fails.
    pub fn cookie_for(&self, token: &str) -> String {
        let form = http::client(None).unwrap().post(self.url("/login"));
        let form = form.header("content-type", "application/x-www-form-urlencoded");
        cookies_of(&http::send(form.body(format!("token={token}"))).unwrap()).concat()
    }

    pub fn open(&self, path: &str, cookie: &str) -> http::Reply {
        http::send(http::client(None).unwrap().get(self.url(path)).header("cookie", cookie)).unwrap()
    }
}

/// Each cookie that a reply sets, as NAME=VALUE.
pub fn cookies_of(reply: &http::Reply) -> Vec<String> {
    let lines = reply.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap());
    lines.map(|line| line.split(';').next().unwrap().to_owned()).collect()
}

pub fn is_refused(reply: &str) -> bool {
    reply.contains("Code: Unauthenticated") || reply.contains("Code: PermissionDenied")
}

/// The text between the tags.
pub fn text_of(dom: &str) -> String {
    dom.split('<')
        .filter_map(|part| part.split_once('>'))
        .flat_map(|(_, text)| text.split_whitespace())
        .collect::<Vec<_>>()
        .join(" ")
}

impl Fleet {
    /// The cookie of a session of the config with this name, or else of the admin's.
    pub fn cookie_of(&self, config: Option<&str>) -> String {
        let path = config.map_or_else(|| self.service.admin_file(), |name| self.service.home().join(name));
        self.cookie_for(&Access::read(&path).unwrap().token)
    }
}
