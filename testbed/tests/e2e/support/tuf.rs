//! A TUF repository with one target, `trusted_root.json`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rcgen::{KeyPair, SigningKey as _};

use super::*;

pub struct Tuf {
    key: KeyPair,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    pub mirror: StandIn,
}

impl Tuf {
    pub fn serving(trusted_root: &Value) -> Self {
        let files = Arc::new(Mutex::new(BTreeMap::<String, Vec<u8>>::new()));
        let served = Arc::clone(&files);
        let mirror = StandIn::start("http", move |asked| {
            served
                .lock()
                .unwrap()
                .get(asked.path().trim_start_matches('/'))
                .cloned()
                .ok_or(StatusCode::NOT_FOUND)
                .into_response()
        });
        let tuf = Self { key: p256(), files, mirror };
        let role = json!({"keyids": ["k"], "threshold": 1});
        tuf.write("root", 1, hours_ago(-1000), json!({
            "consistent_snapshot": false,
            "keys": {"k": {"keytype": "ecdsa", "scheme": "ecdsa-sha2-nistp256", "keyval": {"public": tuf.key.public_key_pem()}}},
            "roles": {"root": role, "targets": role, "snapshot": role, "timestamp": role},
        }));
        tuf.publish(1, trusted_root, hours_ago(-1));
        tuf
    }

    pub fn publish(&self, version: u32, trusted_root: &Value, expires: Timestamp) {
        let describe = |content: &[u8]| json!({"version": version, "length": content.len(), "hashes": {"sha256": hex::encode(sha256(content))}});
        let content = trusted_root.to_string().into_bytes();
        let targets = self.write(
            "targets",
            version,
            expires,
            json!({"targets": {"trusted_root.json": describe(&content)}}),
        );
        self.put("targets/trusted_root.json", content);
        let snapshot =
            self.write("snapshot", version, expires, json!({"meta": {"targets.json": describe(&targets)}}));
        self.write("timestamp", version, expires, json!({"meta": {"snapshot.json": describe(&snapshot)}}));
    }

    pub fn put(&self, name: &str, content: Vec<u8>) {
        self.files.lock().unwrap().insert(name.into(), content);
    }

    pub fn root(&self) -> Vec<u8> {
        self.files.lock().unwrap()["root.json"].clone()
    }

    pub fn as_remote(&self) -> Value {
        trust_root(json!({"remote": {"mirror": self.mirror.url, "root": base64(self.root())}}))
    }

    pub fn as_repository(&self) -> Value {
        let mut archive =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, content) in self.files.lock().unwrap().iter() {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, format!("repository/{name}"), content.as_slice()).unwrap();
        }
        let archive = base64(archive.into_inner().unwrap().finish().unwrap());
        trust_root(json!({"repository": {"mirrorFS": archive, "root": base64(self.root())}}))
    }

    fn write(&self, role: &str, version: u32, expires: Timestamp, mut signed: Value) -> Vec<u8> {
        (signed["_type"], signed["spec_version"]) = (role.into(), "1.0.0".into());
        (signed["version"], signed["expires"]) = (version.into(), format!("{expires:.0}").into());
        let signature = hex::encode(self.key.sign(&canonical(&signed)).unwrap());
        let content = json!({"signed": signed, "signatures": [{"keyid": "k", "sig": signature}]})
            .to_string()
            .into_bytes();
        self.put(&format!("{role}.json"), content.clone());
        content
    }
}
