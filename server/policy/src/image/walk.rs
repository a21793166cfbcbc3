//! Looks facts up, and notes those that are missing.

use std::sync::Arc;

use countersign_workload::{Confidential, Digest, ImageRef};

use super::facts::{Fact, Facts, Need, Ruling};
use super::question::Question;
use crate::check::Check;
use crate::documents::Rule;
use crate::evidence::{Evidence, Rejection};
use crate::trust::{Material, Supply};
use countersign_decision::Reason;

pub(super) struct Walk<'a> {
    pub question: &'a Question<'a>,
    facts: &'a Facts,
    /// As it would run: pinned, if its tag was resolved.
    pub image: ImageRef,
    pub is_resolved: bool,
    may_resolve_tag: bool,
    pub needs: Vec<Need>,
}

impl<'a> Walk<'a> {
    pub fn new(question: &'a Question<'a>, facts: &'a Facts, written: ImageRef, may_keep_tag: bool) -> Self {
        let (image, is_resolved) = match facts.by_key(Need::DIGEST_KEY) {
            Some(Ok(Fact::Digest(digest))) if written.digest().is_none() => {
                (written.pinned(digest.clone()), true)
            }
            _ => (written, false),
        };
        let may_resolve_tag = question.may_resolve_tag || may_keep_tag;
        Self { question, facts, image, is_resolved, may_resolve_tag, needs: Vec::new() }
    }

    pub fn digest(&mut self) -> Result<Digest, Rejection> {
        match self.image.digest() {
            Some(digest) => Ok(digest.clone()),
            None if self.may_resolve_tag => self.fact(Need::Digest(self.image.clone())).and(Err(late())),
            None => Err(Rejection::new(
                Reason::NotPinned,
                "A tag can move after it is checked, and this one was not pinned",
            )),
        }
    }

    pub fn material(&mut self, supply: &Supply) -> Result<Arc<Material>, Rejection> {
        match supply {
            Supply::Given(material) => Ok(Arc::clone(material)),
            Supply::Fetched(source, fingerprint) => {
                self.text(Need::Material(Arc::clone(source), *fingerprint))
            }
        }
    }

    pub fn known_material(&self, source: crate::Fingerprint) -> Option<crate::Fingerprint> {
        if let Some(Ok(Fact::Material(material))) = self.facts.by_key(source) {
            Some(material.fingerprint())
        } else {
            None
        }
    }

    pub fn config(&mut self) -> Result<Arc<Material>, Rejection> {
        let digest = self.digest()?;
        self.text(Need::Config(self.image.repository().clone(), digest))
    }

    pub fn evidence(&mut self, digest: Digest, check: Check) -> Result<Arc<Evidence>, Rejection> {
        match self.fact(Need::Evidence(self.image.repository().clone(), digest, Arc::new(check)))? {
            Fact::Evidence(evidence) => Ok(Arc::clone(evidence)),
            _ => Err(late()),
        }
    }

    pub fn members(&mut self, digest: Digest) -> Result<&'a [Digest], Rejection> {
        match self.fact(Need::Members(self.image.repository().clone(), digest))? {
            Fact::Members(members) => Ok(members),
            _ => Err(late()),
        }
    }

    /// `what` names the input in the rejection.
    pub fn apply(&mut self, rule: &Rule, input: Arc<Material>, what: &str) -> Result<(), Rejection> {
        let (language, text) = (rule.language, self.material(&rule.text)?);
        match self.fact(Need::Rule { language, level: rule.level, text: Arc::clone(&text), input })? {
            Fact::Ruling(Ruling::Pass) => Ok(()),
            Fact::Ruling(Ruling::Fail(words)) => {
                // A rule may quote what it was given, and viewers read its message.
                let given = rule.includes.object.any().then(|| self.question.subject.object.object());
                let words = Confidential::of(given).hide(words, text.text());
                let separator = if words.is_empty() { "" } else { ": " };
                Err(Rejection::new(
                    Reason::RuleFailed,
                    format!("{what} fails its {language} rule{separator}{words}"),
                ))
            }
            _ => Err(late()),
        }
    }

    fn text(&mut self, need: Need) -> Result<Arc<Material>, Rejection> {
        match self.fact(need)? {
            Fact::Material(material) => Ok(Arc::clone(material)),
            _ => Err(late()),
        }
    }

    fn fact(&mut self, need: Need) -> Result<&'a Fact, Rejection> {
        if let Some(answer) = self.facts.get(&need) {
            return answer.as_ref().map_err(|fault| Rejection::new(fault.reason, &fault.detail));
        }
        let key = need.key();
        if !self.needs.iter().any(|noted| noted.key() == key) {
            self.needs.push(need);
        }
        Err(late())
    }
}

fn late() -> Rejection {
    Rejection::new(Reason::Timeout, "The answer did not come in time")
}
