//! Fingerprints of how registries are reached, so that a new login touches only the images that it is for.

use std::collections::HashMap;

use countersign_workload::Registry;

use crate::documents::{Content, Document};
use crate::fingerprint::Fingerprint;

#[derive(Debug, Default)]
pub(crate) struct Access {
    pub registries: HashMap<Registry, Fingerprint>,
    /// By the name of an image policy, whose signatures may lie in another registry and need a login.
    pub policies: HashMap<String, Fingerprint>,
    /// Stands for every Registry, Secret and ConfigMap.
    pub all: Fingerprint,
}

impl Access {
    pub fn of(all: &[&Document]) -> Self {
        let mut named: Vec<(&str, &Document)> = Vec::new();
        for document in all {
            match &document.content {
                Content::Registry(host, _) => named.push((host.as_str(), document)),
                Content::Data(_) => named.push((&document.id().name, document)),
                _ => {}
            }
        }
        named.sort_by_key(|(_, document)| document.id());

        let bodies = Vec::from_iter(named.iter().map(|(_, document)| document.body()));
        let mut access = Self { all: Fingerprint::of(&bodies), ..Self::default() };
        for document in all {
            match &document.content {
                Content::Registry(host, _) => {
                    let terms = of_mentioned(&document.body().to_string(), &named);
                    access.registries.insert(host.clone(), Fingerprint::of(&(terms, document.body())));
                }
                Content::ImagePolicy(policy) => {
                    let authorities = document.body().pointer("/spec/authorities").map(ToString::to_string);
                    access
                        .policies
                        .insert(policy.name.clone(), of_mentioned(&authorities.unwrap_or_default(), &named));
                }
                _ => {}
            }
        }
        access
    }
}

/// Stands for the documents whose names are in the text, and for those that a Registry among them names.
/// A name that is there by chance only has some images judged once more.
fn of_mentioned(text: &str, named: &[(&str, &Document)]) -> Fingerprint {
    let mut mentions = text.to_owned();
    for (name, document) in named {
        if text.contains(name) && matches!(document.content, Content::Registry(..)) {
            mentions += &document.body().to_string();
        }
    }
    let mentioned = named.iter().filter(|(name, _)| mentions.contains(name));
    Fingerprint::of(&Vec::from_iter(mentioned.map(|(_, document)| document.body())))
}
