//! URLs as Go reads them. The `url` crate follows browsers, which normalise what Go keeps.

use std::collections::BTreeMap;

use super::Library;
use crate::budget::Budget;
use crate::error::{Fault, Outcome};
use crate::value::Value::{self, Bool, Str};
use crate::value::{Entries, Key};

pub const LIBRARY: Library = Library {
    signatures: "url/1 isURL/1 .getScheme/0 .getHost/0 .getHostname/0 .getPort/0 .getEscapedPath/0 .getQuery/0",
    call,
};

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    /// All that follows the scheme when no slash does, as in `mailto:`.
    opaque: String,
    user: Option<String>,
    host: String,
    escaped_path: String,
    query: Option<String>,
    fragment: String,
}

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    Ok(match (name, args) {
        ("isURL", [Str(text)]) => Bool(is_request_uri(text)),
        ("url", [Str(text)]) => {
            let url = Url::with_fragment(text).filter(|_| is_request_uri(text));
            Value::Url(url.ok_or_else(|| Fault::new("not an absolute URL or path"))?.into())
        }
        ("getScheme", [Value::Url(url)]) => Value::string(&*url.scheme),
        ("getHost", [Value::Url(url)]) => Value::string(&*url.host),
        ("getHostname", [Value::Url(url)]) => Value::string(url.host_and_port().0),
        ("getPort", [Value::Url(url)]) => Value::string(url.host_and_port().1),
        ("getEscapedPath", [Value::Url(url)]) => Value::string(&*url.escaped_path),
        ("getQuery", [Value::Url(url)]) => query(budget, url.query.as_deref().unwrap_or_default())?,
        _ => return Err(Fault::NoOverload),
    })
}

pub fn is_request_uri(text: &str) -> bool {
    Url::parse(text, true).is_some()
}

impl Url {
    fn with_fragment(text: &str) -> Option<Self> {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        unescape(fragment)?;
        Some(Self { fragment: fragment.into(), ..Self::parse(text, false)? })
    }

    /// In a `request`, a leading `//` begins a path and not a host.
    fn parse(text: &str, request: bool) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        if text == "*" {
            return Some(Self { escaped_path: text.into(), ..Self::default() });
        }
        let is_scheme = |s: &str| s.starts_with(|c: char| c.is_ascii_alphabetic()) && only(s, "+-.");
        let (scheme, rest) =
            text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let (mut path, query) =
            rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query.into())));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), query, ..Self::default() };
        if !path.starts_with('/') {
            return (!scheme.is_empty()).then(|| Self { opaque: path.into(), ..url });
        }
        if let Some(rest) = path.strip_prefix("//")
            && (!scheme.is_empty() || !(request || rest.starts_with('/')))
        {
            let mut host;
            (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            if let Some((user, after)) = host.rsplit_once('@') {
                unescape(user).filter(|_| only(user, "-._:~!$&'()*+,;=%@"))?;
                (url.user, host) = (Some(user.into()), after);
            }
            url.host = parse_host(host)?;
        }
        url.escaped_path = escaped_path(path)?;
        Some(url)
    }

    fn host_and_port(&self) -> (&str, &str) {
        let (host, port) =
            self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, ""));
        (host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port)
    }

    pub fn byte_len(&self) -> usize {
        let always = [&self.scheme, &self.opaque, &self.host, &self.escaped_path, &self.fragment];
        always.into_iter().chain(&self.user).chain(&self.query).map(String::len).sum()
    }
}

fn only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_host(host: &str) -> Option<String> {
    let (port, zone) = match host.strip_prefix('[') {
        Some(rest) => {
            let (address, port) = rest.rsplit_once(']')?;
            let (address, zone) = address.split_once("%25").unwrap_or((address, ""));
            address.parse::<std::net::Ipv6Addr>().ok()?;
            (if port.is_empty() { port } else { port.strip_prefix(':')? }, zone)
        }
        None if host.contains('[') => return None,
        None => (host.rsplit_once(':').map_or("", |(_, port)| port), ""),
    };
    let plain = host
        .chars()
        .all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:[]<>\"%".contains(c));
    // Only a percent sign, or a byte beyond ASCII, may be escaped.
    let escapes_allowed = !zone.is_empty()
        || host.split('%').skip(1).all(|rest| rest.starts_with("25") || rest.starts_with(|c| c >= '8'));
    let decoded = unescape(host).filter(|_| is_port(port) && plain && escapes_allowed)?;
    Some(String::from_utf8_lossy(&decoded).into())
}

/// A path that is already fit to send is kept as it is. Any other is decoded and encoded afresh.
fn escaped_path(path: &str) -> Option<String> {
    let decoded = unescape(path)?;
    if only(path, "-_.~$&+,/:;=@!'()*[]%") {
        return Some(path.into());
    }
    let encode = |byte: u8| match char::from(byte) {
        c if c.is_ascii_alphanumeric() || "-_.~$&+,/:;=@".contains(c) => c.to_string(),
        _ => format!("%{byte:02X}"),
    };
    Some(decoded.into_iter().map(encode).collect())
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut decoded) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        decoded.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    Some(decoded)
}

/// Malformed pairs are dropped, as Go drops them.
fn query<'a>(budget: &Budget, query: &str) -> Outcome<Value<'a>> {
    let decode = |text: &str| Some(String::from_utf8_lossy(&unescape(&text.replace('+', " "))?).into_owned());
    let mut values = BTreeMap::<String, Vec<Value>>::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        budget.items(8)?;
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let (Some(name), Some(value)) = (decode(name), decode(value)) {
            values.entry(name).or_default().push(Value::string(value));
        }
    }
    let entry = |(name, list): (String, _)| {
        (Key::Str(name.as_str().into()), (Value::string(name), Value::list(list)))
    };
    Ok(Value::map(values.into_iter().map(entry).collect::<Entries>()))
}
