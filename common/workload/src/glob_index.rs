//! Finds, among many globs, the few that may match an image.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::glob::{Glob, Spellings};

/// Numbers, each filed under the text that its globs begin with.
#[derive(Debug, Default)]
pub struct GlobIndex(BTreeMap<Vec<u8>, Vec<usize>>);

impl GlobIndex {
    pub fn insert(&mut self, glob: &Glob, number: usize) {
        self.0.entry(glob.stem().into()).or_default().push(number);
    }

    /// In order, and at least those with a glob that matches the image or awaits its digest.
    pub fn candidates(&self, image: &Spellings) -> Vec<usize> {
        let mut found = Vec::new();
        for spelling in image.iter() {
            let mut rest = Some(spelling.as_bytes());
            // The greatest stem up to `text` begins it, or else shows how long one that does can be.
            while let Some((text, (stem, numbers))) = rest.and_then(|text| Some((text, self.up_to(text)?))) {
                let shared = stem.iter().zip(text).take_while(|(a, b)| a == b).count();
                rest = if shared == stem.len() {
                    found.extend(numbers);
                    shared.checked_sub(1).and_then(|shorter| text.get(..shorter))
                } else {
                    text.get(..shared)
                };
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    fn up_to(&self, text: &[u8]) -> Option<(&Vec<u8>, &Vec<usize>)> {
        self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()
    }
}
