//! Makes Notation's envelopes as its specification has them, and attaches them to images.

use ::base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use coset::cbor::{self, Value as Cbor};

use super::*;

pub const SCHEME: &str = "io.cncf.notary.signingScheme";
pub const SIGNING_TIME: &str = "io.cncf.notary.signingTime";
pub const AUTHENTIC_TIME: &str = "io.cncf.notary.authenticSigningTime";
pub const EXPIRY: &str = "io.cncf.notary.expiry";
pub const PLUGIN: &str = "io.cncf.notary.verificationPlugin";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";
const ARTIFACT_TYPE: &str = "application/vnd.cncf.notary.signature";
/// Each key with its algorithm's name and COSE's number for it.
pub const ALGORITHMS: [(&str, &str, i64); 6] = [
    ("2048", "PS256", -37),
    ("3072", "PS384", -38),
    ("4096", "PS512", -39),
    ("P-256", "ES256", -7),
    ("P-384", "ES384", -35),
    ("P-521", "ES512", -36),
];

/// A signature that is still to be made.
#[derive(Clone)]
pub struct Draft {
    pub signer: Cert,
    /// With JWS's names.
    pub header: Value,
    pub payload: Value,
    pub chain: Vec<Vec<u8>>,
    pub stamp: Option<Stamp>,
    pub is_altered: bool,
}

#[derive(Clone)]
pub struct Stamp {
    pub authority: Cert,
    pub issuer: Cert,
    pub accuracy_seconds: u32,
    pub is_of_something_else: bool,
}

impl Draft {
    pub fn new(signer: &Cert, Target { digest, media_type, size }: &Target) -> Self {
        let algorithm =
            ALGORITHMS.iter().find(|(key, ..)| *key == signer.key).map_or("PS256", |(_, name, _)| name);
        let header = json!({
            "alg": algorithm, "cty": "application/vnd.cncf.notary.payload.v1+json", "crit": [SCHEME],
            SCHEME: "notary.x509", SIGNING_TIME: in_hours(-2),
        });
        let payload = json!({"targetArtifact": {"mediaType": media_type, "digest": digest.to_string(), "size": size, "annotations": {"stage": "prod"}}});
        Self {
            signer: signer.clone(),
            header,
            payload,
            chain: signer.chain.clone(),
            stamp: None,
            is_altered: false,
        }
    }

    pub fn with(mut self, name: &str, value: Value) -> Self {
        self.header[name] = value;
        self
    }

    pub fn with_critical(mut self, name: &str, value: Value) -> Self {
        self.header["crit"].as_array_mut().unwrap().push(json!(name));
        self.with(name, value)
    }

    pub fn without(mut self, name: &str) -> Self {
        self.header.as_object_mut().unwrap().remove(name);
        self
    }

    pub fn by_signing_authority(self, time: Timestamp) -> Self {
        self.with(SCHEME, json!("notary.x509.signingAuthority"))
            .without(SIGNING_TIME)
            .with_critical(AUTHENTIC_TIME, json!(time))
    }

    pub fn seal(&self, kind: EnvelopeType) -> Vec<u8> {
        match kind {
            Jws => self.jws(),
            Cose => self.cose(),
        }
    }

    fn jws(&self) -> Vec<u8> {
        let [protected, payload] =
            [&self.header, &self.payload].map(|json| BASE64_URL_SAFE_NO_PAD.encode(json.to_string()));
        let (signature, token) = self.sign(format!("{protected}.{payload}").as_bytes());
        let mut header = json!({"x5c": Vec::from_iter(self.chain.iter().map(base64))});
        if let Some(token) = token {
            header[TIMESTAMP] = json!(base64(token));
        }
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signature);
        json!({"payload": payload, "protected": protected, "header": header, "signature": signature})
            .to_string()
            .into_bytes()
    }

    fn cose(&self) -> Vec<u8> {
        let entry = |(name, value): (&String, &Value)| {
            let plain = Cbor::serialized(value).unwrap();
            match (name.as_str(), value.as_str().and_then(|text| text.parse::<Timestamp>().ok())) {
                ("alg", _) => (
                    1.into(),
                    ALGORITHMS
                        .iter()
                        .find(|(_, name, _)| value == name)
                        .map_or(-257, |(.., number)| *number)
                        .into(),
                ),
                ("crit", _) => (2.into(), plain),
                ("cty", _) => (3.into(), plain),
                (name, Some(time)) => (name.into(), Cbor::Tag(1, Box::new(time.as_second().into()))),
                (name, None) => (name.into(), plain),
            }
        };
        let protected =
            Cbor::Bytes(encoded(&Cbor::Map(self.header.as_object().unwrap().iter().map(entry).collect())));
        let payload = Cbor::Bytes(self.payload.to_string().into_bytes());
        let signed = Cbor::Array(vec![
            "Signature1".into(),
            protected.clone(),
            Cbor::Bytes(Vec::new()),
            payload.clone(),
        ]);
        let (signature, token) = self.sign(&encoded(&signed));
        let mut header =
            vec![(33.into(), Cbor::Array(self.chain.iter().cloned().map(Cbor::Bytes).collect()))];
        header.extend(token.map(|token| (TIMESTAMP.into(), Cbor::Bytes(token))));
        encoded(&Cbor::Tag(
            18,
            Box::new(Cbor::Array(vec![protected, Cbor::Map(header), payload, Cbor::Bytes(signature)])),
        ))
    }

    /// Returns the signature and its timestamp.
    fn sign(&self, message: &[u8]) -> (Vec<u8>, Option<Vec<u8>>) {
        let message = if self.is_altered { b"another message" } else { message };
        let signature = self.signer.sign(self.header["alg"].as_str().unwrap(), message);
        let token = self.stamp.as_ref().map(|stamp| {
            let stamped = if stamp.is_of_something_else { message } else { &signature };
            stamp.authority.stamp(stamped, stamp.accuracy_seconds, &stamp.issuer)
        });
        (signature, token)
    }
}

fn encoded(value: &Cbor) -> Vec<u8> {
    let mut bytes = Vec::new();
    cbor::into_writer(value, &mut bytes).unwrap();
    bytes
}

impl Store {
    pub fn target(&self, image: &Image) -> Target {
        let manifest = self.registry.get(&image.repository, &format!("manifests/{}", image.digest)).unwrap();
        let media_type =
            serde_json::from_slice::<Value>(&manifest).unwrap()["mediaType"].as_str().unwrap().to_owned();
        Target { digest: image.digest.clone(), media_type, size: manifest.len() }
    }

    pub fn notarised(&self, repository: &str, signer: &Cert) -> Image {
        self.notarised_as(repository, signer, |draft| draft)
    }

    pub fn notarised_as(&self, repository: &str, signer: &Cert, change: impl Fn(Draft) -> Draft) -> Image {
        let image = self.unsigned(repository);
        self.attach(&image, Cose, &change(Draft::new(signer, &self.target(&image))));
        image
    }

    /// Lists it under the fallback tag, from which the proxy can serve the referrers API. A JWS gives its type in the older way.
    pub fn attach(&self, image: &Image, kind: EnvelopeType, draft: &Draft) {
        let (registry, repository) = (&self.registry, &image.repository);
        let (config_type, layer_type) = match kind {
            Jws => (ARTIFACT_TYPE, "application/jose+json"),
            Cose => ("application/vnd.oci.empty.v1+json", "application/cose"),
        };
        let Target { digest, media_type, size } = self.target(image);
        let mut manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST, "subject": {"mediaType": media_type, "digest": digest.to_string(), "size": size},
            "config": registry.put_blob(repository, config_type, b"{}").unwrap(),
            "layers": [registry.put_blob(repository, layer_type, &draft.seal(kind)).unwrap()],
        });
        if kind == Cose {
            manifest["artifactType"] = json!(ARTIFACT_TYPE);
        }
        let listed = with(
            registry.put_manifest(repository, None, &manifest).unwrap(),
            "/artifactType",
            json!(ARTIFACT_TYPE),
        );
        let tag = image.attachment_tag("");
        let empty = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": []});
        let mut index = registry.manifest(repository, &tag).unwrap_or(empty);
        index["manifests"].as_array_mut().unwrap().push(listed);
        registry.put_manifest(repository, Some(&tag), &index).unwrap();
    }
}
