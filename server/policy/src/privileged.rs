//! What trying a change out would fetch or reveal. Only an admin may have that done.

use std::collections::{BTreeSet, HashSet};

use crate::documents::{ImagePolicy, Kind, Wanted};
use crate::set::PolicySet;
use crate::trust::Source;

impl PolicySet {
    /// Says, in a phrase for each, what these policies would call or read that `before` does not.
    pub fn new_privileges(&self, before: &Self) -> BTreeSet<String> {
        let mut privileges = self.new_addresses(before);
        privileges.extend(self.new_readers(before));
        privileges
    }

    fn new_addresses(&self, before: &Self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let met: HashSet<_> = before.prerequisites().iter().map(|(_, known)| known.key()).collect();
        for (id, prerequisite) in self.prerequisites().iter().filter(|(_, new)| !met.contains(&new.key())) {
            let is_fetched =
                prerequisite.source().is_some_and(|source| !matches!(**source, Source::PublicRoot));
            // A trust root names the logs in which entries are looked up.
            let names_logs = id.kind == Kind::TrustRoot && matches!(prerequisite.wanted, Wanted::Root(_));
            if is_fetched || names_logs {
                found.insert(format!("{id} names a new address to fetch from"));
            }
        }
        for host in self.registries().keys() {
            if self.registry_terms(host) != before.registry_terms(host) {
                found.insert(format!("the Registry for {host} changes where requests and logins go"));
            }
        }
        let searched: HashSet<_> = before.policies().flat_map(ImagePolicy::signature_registries).collect();
        let asked: HashSet<_> = before.policies().flat_map(ImagePolicy::revocation_terms).collect();
        for policy in self.policies() {
            if policy.revocation_terms().any(|terms| !asked.contains(&terms)) {
                found.insert(format!(
                    "{} trusts new certificates, which name addresses to ask about revocation",
                    policy.name
                ));
            }
            if policy.signature_registries().any(|registry| !searched.contains(registry)) {
                found.insert(format!("{} looks for signatures in a new registry", policy.name));
            }
        }
        found
    }

    /// Even a rule whose message is not shown would give a value away, one verdict at a time.
    fn new_readers(&self, before: &Self) -> Vec<String> {
        let mut found = Vec::new();
        for policy in self.policies() {
            let reads_env = policy.rule.as_ref().is_some_and(|rule| rule.reads_env);
            if reads_env && before.policy(&policy.name).map(ImagePolicy::terms) != Some(policy.terms()) {
                found.push(format!("{} can read env values", policy.name));
            }
        }
        for bound in self.cel_policies() {
            let policy = &bound.policy;
            if before.cel_policy(&policy.name).is_some_and(|known| known.terms == bound.terms) {
                continue;
            }
            if policy.param_kind.as_ref().is_some_and(|(_, kind)| kind == Kind::Secret.as_str()) {
                found.push(format!("{} takes Secrets as params", policy.name));
            }
            if policy.reads_env {
                found.push(format!("{} can read env values", policy.name));
            }
        }
        found
    }
}
