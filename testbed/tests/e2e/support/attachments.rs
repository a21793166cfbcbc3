//! Changes what cosign has attached to an image.

use super::*;

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";

/// A signature or an attestation.
#[derive(Clone)]
pub struct Attached {
    pub format: Format,
    pub content: Vec<u8>,
    pub annotations: Value,
}

impl Attached {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.content).unwrap()
    }

    pub fn envelope(&self) -> Option<Value> {
        let json = self.json();
        Some(json.get("dsseEnvelope").unwrap_or(&json).clone())
            .filter(|envelope| envelope["payload"].is_string())
    }

    pub fn signature(&self) -> Vec<u8> {
        unbase64(
            &self.envelope().map_or(self.annotations[SIGNATURE].clone(), |envelope| {
                envelope["signatures"][0]["sig"].clone()
            }),
        )
    }

    pub fn flip_a_byte_of_the_signature(&mut self) {
        let (old, mut new) = (self.signature(), self.signature());
        *new.last_mut().unwrap() ^= 1;
        let replace = |text: &str| text.replace(&base64(&old), &base64(&new));
        self.content = replace(str::from_utf8(&self.content).unwrap()).into_bytes();
        self.annotations = parse(&replace(&self.annotations.to_string()));
    }
}

impl Store {
    pub fn attachments(&self, image: &Image) -> Vec<Attached> {
        let mut found = Vec::new();
        self.edit_attachments(image, |attached| found.push(attached.clone()));
        found
    }

    pub fn edit_attachments(&self, image: &Image, mut edit: impl FnMut(&mut Attached)) {
        let (registry, repository) = (&self.registry, image.repository.as_str());
        let mut edit_layers = |manifest: &mut Value, format| {
            for layer in manifest["layers"].as_array_mut().unwrap() {
                let content = registry
                    .get(repository, &format!("blobs/{}", layer["digest"].as_str().unwrap()))
                    .unwrap();
                let mut attached = Attached { format, content, annotations: layer["annotations"].take() };
                edit(&mut attached);
                *layer = registry
                    .put_blob(repository, layer["mediaType"].as_str().unwrap(), &attached.content)
                    .unwrap();
                layer["annotations"] = attached.annotations;
            }
        };
        for tag in [".sig", ".att", ""].map(|suffix| image.attachment_tag(suffix)) {
            let Ok(mut top) = registry.manifest(repository, &tag) else { continue };
            match top.get_mut("manifests").and_then(Value::as_array_mut) {
                None => edit_layers(&mut top, Legacy),
                Some(entries) => entries.iter_mut().for_each(|entry| {
                    let mut manifest =
                        registry.manifest(repository, entry["digest"].as_str().unwrap()).unwrap();
                    edit_layers(&mut manifest, Bundle);
                    let written = registry.put_manifest(repository, None, &manifest).unwrap();
                    (entry["digest"], entry["size"]) = (written["digest"].clone(), written["size"].clone());
                }),
            }
            registry.put_manifest(repository, Some(&tag), &top).unwrap();
        }
    }
}
