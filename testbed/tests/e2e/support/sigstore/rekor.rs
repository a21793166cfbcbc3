//! Rekor v1 and v2. Each entry gets a tree of its own, with one other leaf.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rcgen::{KeyPair, PublicKeyData as _, SigningKey as _};

use super::key_id;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    V1,
    /// With the kind of entry that cosign 2 made for an attestation.
    V1Intoto,
    V2,
}

pub struct Rekor {
    v1: KeyPair,
    v2: KeyPair,
    /// The entries of v1, as its API gives them.
    entries: Arc<Mutex<Vec<Value>>>,
    /// It answers only the search for entries.
    api: StandIn,
    is_away: Arc<AtomicBool>,
}

pub struct Entry<'a> {
    /// A certificate or a public key, in PEM.
    pub verifier: &'a str,
    pub signature: &'a [u8],
    pub envelope: Option<&'a Value>,
    pub content: &'a [u8],
}

impl Log {
    fn host(self) -> &'static str {
        if self == Self::V2 { "log2.test" } else { "log1.test" }
    }
}

impl Rekor {
    pub fn new() -> Self {
        let entries = Arc::<Mutex<Vec<Value>>>::default();
        let known = Arc::clone(&entries);
        let is_away = Arc::new(AtomicBool::new(false));
        let is_stopped = Arc::clone(&is_away);
        let api = StandIn::start("http", move |asked| {
            if is_stopped.load(Ordering::Relaxed) {
                return StatusCode::SERVICE_UNAVAILABLE.into_response();
            }
            assert_eq!(asked.path(), "/api/v1/log/entries/retrieve");
            let ids = parse(&asked.body)["entryUUIDs"].take();
            let is_wanted = |entry: &&Value| {
                let leaf = sha256([vec![0], unbase64(&entry["body"])].concat());
                ids.as_array().unwrap().contains(&hex::encode(leaf).into())
            };
            let known = known.lock().unwrap();
            let found: Value = known.iter().filter(is_wanted).map(|entry| json!({"uuid": entry})).collect();
            axum::Json(found).into_response()
        });
        Self { v1: p256(), v2: KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap(), entries, api, is_away }
    }

    pub fn stop(&self) {
        self.is_away.store(true, Ordering::Relaxed);
    }

    pub fn url(&self, log: Log) -> String {
        if log == Log::V2 { format!("https://{}", log.host()) } else { self.api.url.clone() }
    }

    /// Lets the entry be found by a search.
    pub fn publish(&self, logged: &Value) {
        let verification =
            json!({"signedEntryTimestamp": logged["inclusionPromise"]["signedEntryTimestamp"]});
        self.entries.lock().unwrap().push(with(promised(logged), "/verification", verification));
    }

    pub fn key(&self, log: Log) -> &KeyPair {
        if log == Log::V2 { &self.v2 } else { &self.v1 }
    }

    pub fn id(&self, log: Log) -> Vec<u8> {
        match log {
            Log::V2 => sha256([log.host().as_bytes(), b"\n\x01", self.v2.der_bytes()].concat()),
            _ => key_id(&self.v1),
        }
    }

    /// An item of a bundle's `tlogEntries`.
    pub fn enter(&self, log: Log, entry: &Entry<'_>, time: Timestamp) -> Value {
        let (body, id, sibling) = (entry.body(log), self.id(log), sha256("another leaf"));
        let leaf = sha256([b"\0", body.to_string().as_bytes()].concat());
        let root = base64(sha256([&[1][..], &sibling, &leaf].concat()));
        let note = format!("{}{}\n2\n{root}\n", log.host(), if log == Log::V2 { "" } else { " - 1" });
        let signature = base64([&id[..4], &self.key(log).sign(note.as_bytes()).unwrap()].concat());
        let mut logged = json!({
            "logIndex": "1", "logId": {"keyId": base64(&id)}, "canonicalizedBody": base64(body.to_string()),
            "kindVersion": {"kind": body["kind"], "version": body["apiVersion"]},
            "inclusionProof": {
                "logIndex": "1", "treeSize": "2", "rootHash": root, "hashes": [base64(sibling)],
                "checkpoint": {"envelope": format!("{note}\n— {} {signature}\n", log.host())},
            },
        });
        if log != Log::V2 {
            logged["integratedTime"] = time.as_second().to_string().into();
            let promise = self.v1.sign(&canonical(&promised(&logged))).unwrap();
            logged["inclusionPromise"] = json!({"signedEntryTimestamp": base64(promise)});
        }
        logged
    }
}

/// The entry as a `.sig` or `.att` layer carries it.
pub fn as_annotation(logged: &Value) -> Value {
    json!({"SignedEntryTimestamp": logged["inclusionPromise"]["signedEntryTimestamp"], "Payload": promised(logged)})
}

fn promised(logged: &Value) -> Value {
    json!({
        "body": logged["canonicalizedBody"], "integratedTime": parse(logged["integratedTime"].as_str().unwrap()),
        "logID": hex::encode(unbase64(&logged["logId"]["keyId"])), "logIndex": 1,
    })
}

impl Entry<'_> {
    fn body(&self, log: Log) -> Value {
        let hash = |content: &[u8]| json!({"algorithm": "sha256", "value": hex::encode(sha256(content))});
        let (signature, verifier) = (base64(self.signature), base64(self.verifier));
        let payload = self.envelope.map(|envelope| unbase64(&envelope["payload"]));
        let (kind, version, spec) = match (log, payload) {
            (_, None) => (
                "hashedrekord",
                "0.0.1",
                json!({
                    "data": {"hash": hash(self.content)}, "signature": {"content": signature, "publicKey": {"content": verifier}},
                }),
            ),
            (Log::V1, Some(payload)) => (
                "dsse",
                "0.0.1",
                json!({
                    "envelopeHash": hash(self.content), "payloadHash": hash(&payload),
                    "signatures": [{"signature": signature, "verifier": verifier}],
                }),
            ),
            (Log::V1Intoto, Some(payload)) => (
                "intoto",
                "0.0.1",
                json!({
                    "content": {"hash": hash(self.content), "payloadHash": hash(&payload)}, "publicKey": verifier,
                }),
            ),
            (Log::V2, Some(payload)) => {
                let signed = [
                    format!("DSSEv1 28 application/vnd.in-toto+json {} ", payload.len()).into_bytes(),
                    payload,
                ]
                .concat();
                let certificate = base64(pem::parse(self.verifier).unwrap().contents());
                (
                    "hashedrekord",
                    "0.0.2",
                    json!({"hashedRekordV002": {
                        "data": {"algorithm": "SHA2_256", "digest": base64(sha256(signed))},
                        "signature": {"content": signature, "verifier": {"keyDetails": "PKIX_ECDSA_P256_SHA_256", "x509Certificate": {"rawBytes": certificate}}},
                    }}),
                )
            }
        };
        json!({"apiVersion": version, "kind": kind, "spec": spec})
    }
}
