//! Stands in for Slack, and for a receiver of signed JSON.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use jsonwebtoken::{Algorithm, EncodingKey};

use super::*;

pub const URL_SECRET: &str = "T0-secret-part";
const SIGNING_KEY: &[u8] = b"0123456789abcdef0123456789abcdef";

#[derive(Clone)]
pub struct Attempt {
    pub id: String,
    body: Value,
    was_taken: bool,
}

pub struct Receiver {
    server: StandIn,
    attempts: Arc<Mutex<Vec<Attempt>>>,
    pub is_up: Arc<AtomicBool>,
}

impl Receiver {
    /// It takes nothing whose signature is wrong.
    pub fn start(is_up: bool) -> Self {
        let (attempts, is_up) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(is_up)));
        let (log, switch) = (Arc::clone(&attempts), Arc::clone(&is_up));
        let server = StandIn::start("http", move |asked| {
            let id = asked.header("webhook-id").to_owned();
            let signed = format!("{id}.{}.{}", asked.header("webhook-timestamp"), asked.body);
            let tag = jsonwebtoken::crypto::sign(
                signed.as_bytes(),
                &EncodingKey::from_secret(SIGNING_KEY).unwrap(),
                Algorithm::HS256,
            );
            let expected = format!("v1,{}=", tag.unwrap().replace('-', "+").replace('_', "/"));
            let was_taken = switch.load(Ordering::SeqCst) && asked.header("webhook-signature") == expected;
            log.lock().unwrap().push(Attempt { id, body: parse(&asked.body), was_taken });
            if was_taken { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }.into_response()
        });
        Self { server, attempts, is_up }
    }

    pub fn channel(&self, name: &str, mut spec: Value) -> [Value; 3] {
        let url = format!("{}/{URL_SECRET}", self.server.url);
        spec["secretRef"] = json!({"name": name});
        [
            secret(name, json!({"url": url, "signingKey": format!("whsec_{}", base64(SIGNING_KEY))})),
            ours("Channel", name, spec),
            ours("Registry", name, json!({"host": self.server.address})),
        ]
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.attempts.lock().unwrap().clone()
    }

    pub fn taken(&self) -> Vec<Value> {
        self.attempts().into_iter().filter(|attempt| attempt.was_taken).map(|attempt| attempt.body).collect()
    }

    /// Waits until just these topics have come, each once.
    #[track_caller]
    pub fn await_topics(&self, expected: &[&str]) {
        let topics = || {
            let mut topics = Vec::from_iter(
                self.taken().iter().map(|body| body["data"]["topic"].as_str().unwrap().to_owned()),
            );
            topics.sort();
            topics
        };
        wait_for("the messages", || (topics() == expected).then_some(())).ok();
        assert_eq!(topics(), expected, "{:#}", json!(self.taken()));
    }

    pub fn about(&self, topic: &str) -> Value {
        self.taken().into_iter().find(|body| body["data"]["topic"] == topic).unwrap()["data"].take()
    }
}
