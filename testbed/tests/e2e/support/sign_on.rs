//! Ways to get an ID token: a person's login at the real provider, and a stand-in for GitHub Actions.

use std::sync::{Arc, Mutex};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;

/// It publishes one key, and signs jobs' tokens with it.
pub struct GitHub {
    pub server: StandIn,
    key: Arc<Mutex<EncodingKey>>,
}

impl GitHub {
    pub fn start(key: EncodingKey) -> Self {
        let key = Arc::new(Mutex::new(key));
        let current = Arc::clone(&key);
        let server = StandIn::start("http", move |asked| {
            let (issuer, key) = (format!("http://{}", asked.header("host")), current.lock().unwrap());
            let answer = match asked.path() {
                "/keys" => json!({"keys": [Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()]}),
                "/job" => {
                    let audience =
                        asked.parts.uri.query().unwrap().strip_prefix("api-version=2&audience=").unwrap();
                    let event = asked.header("authorization").strip_prefix("Bearer ").unwrap();
                    json!({"value": sign_token(&job_claims(&issuer, audience, event), &key)})
                }
                _ => json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}),
            };
            axum::Json(answer).into_response()
        });
        Self { server, key }
    }

    pub fn rotate_to(&self, key: &EncodingKey) {
        self.key.lock().unwrap().clone_from(key);
    }

    /// The variables of a job that `event`, which is pull_request or push, has started.
    pub fn job(&self, event: &str) -> [(&'static str, String); 2] {
        [
            ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/job?api-version=2", self.server.url)),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", event.to_owned()),
        ]
    }
}

pub fn token_key() -> EncodingKey {
    EncodingKey::from_ec_der(&p256().serialize_der())
}

pub fn sign_token(claims: &Value, key: &EncodingKey) -> String {
    jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, key).unwrap()
}

pub fn job_claims(issuer: &str, audience: &str, event: &str) -> Value {
    let (subject, reference) = match event {
        "push" => ("ref:refs/heads/main", "refs/heads/main"),
        _ => ("pull_request", "refs/pull/17/merge"),
    };
    json!({
        "iss": issuer, "aud": audience, "exp": hours_ago(-1).as_second(),
        "sub": format!("repo:acme/platform:{subject}"), "repository_id": "42", "event_name": event, "ref": reference,
    })
}

pub fn identity_provider(name: &str, issuer: &str, grants: Value) -> Value {
    ours("IdentityProvider", name, json!({"issuer": issuer, "audience": Provider::CLIENT, "grants": grants}))
}

impl Fleet {
    /// Starts the provider `sso`, whose one person is a viewer of the team checkout.
    pub fn start_provider(&self) -> Provider {
        let provider = Provider::start(&self.url("/callback")).unwrap();
        self.grant_checkout_to(&provider, "checkout-devs");
        provider
    }

    pub fn grant_checkout_to(&self, provider: &Provider, group: &str) {
        let grants = json!([{"claims": {"groups": group}, "role": "viewer", "teams": ["checkout"]}]);
        let document = identity_provider("sso", &provider.issuer, grants);
        let client_secret = secret("sso", json!({"clientSecret": Provider::CLIENT_SECRET}));
        self.apply(&[client_secret, with(document, "/spec/clientSecretRef", json!({"name": "sso"}))]);
    }

    /// Writes the config `countersign.yaml`, which has no token.
    pub fn share_config(&self) {
        std::fs::write(self.service.home().join("countersign.yaml"), self.cli("config --no-token")).unwrap();
    }

    /// Runs `login` with that config, and confirms its code in Chromium. Returns what it printed.
    pub fn log_in(&self) -> String {
        let home = self.service.home();
        let mut command = countersign(home).unwrap();
        command.args(["--config", "countersign.yaml", "login"]);
        let login = Process::start(&mut command, &home.join("login.log")).unwrap();
        let address = || Some(login.log().split_once("Open ")?.1.split_once(' ')?.0.to_owned());
        browse(&wait_for("the address", address).unwrap(), &["--dump-dom", "--virtual-time-budget=5000"])
            .unwrap();
        wait_for("the login", || login.log().contains("Signed in").then_some(())).ok();
        login.log()
    }

    /// Runs a command with more variables.
    pub fn cli_with(&self, env: &[(&str, String)], command: &str) -> Output {
        let mut program = countersign(self.service.home()).unwrap();
        run(program.envs(env.iter().cloned()).args(command.split(' ')), "").unwrap()
    }
}
