//! Reads Notation's trust policy, and refuses what its specification does.

use std::collections::BTreeSet;

use countersign_workload::Repository;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TrustPolicy {
    version: String,
    trust_policies: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Statement {
    pub name: String,
    pub registry_scopes: Vec<String>,
    pub signature_verification: Verification,
    #[serde(default)]
    pub trust_stores: Vec<String>,
    #[serde(default)]
    pub trusted_identities: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Verification {
    pub level: Level,
    #[serde(default, rename = "override")]
    overrides: Overrides,
    pub verify_timestamp: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Strict,
    Permissive,
    Audit,
    Skip,
}

/// Integrity is not among them, since nothing may override it.
#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Overrides {
    authenticity: Option<Action>,
    authentic_timestamp: Option<Action>,
    expiry: Option<Action>,
    revocation: Option<Action>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Enforce,
    Log,
    Skip,
}

/// What a statement does about each check.
pub(super) struct Actions {
    pub authenticity: Action,
    pub authentic_timestamp: Action,
    pub expiry: Action,
    pub revocation: Action,
}

/// An error names the field.
pub(super) fn read(file: Value) -> Result<Vec<Statement>, String> {
    let policy: TrustPolicy = serde_json::from_value(file).map_err(|error| error.to_string())?;
    if policy.version != "1.0" {
        return Err("version: only \"1.0\" is known".to_owned());
    }
    if policy.trust_policies.is_empty() {
        return Err("trustPolicies: add a statement".to_owned());
    }
    let (mut names, mut scopes) = (BTreeSet::new(), BTreeSet::new());
    let mut statements = Vec::new();
    for (number, statement) in policy.trust_policies.into_iter().enumerate() {
        let statement: Statement =
            serde_json::from_value(statement).map_err(|error| format!("trustPolicies[{number}]: {error}"))?;
        statement
            .check(&mut names, &mut scopes)
            .map_err(|fault| format!("trustPolicies[{number}].{fault}"))?;
        statements.push(statement);
    }
    Ok(statements)
}

impl Statement {
    pub fn is_global(&self) -> bool {
        self.registry_scopes.iter().any(|scope| scope == "*")
    }

    /// `names` and `scopes` are those of the statements so far.
    fn check(&self, names: &mut BTreeSet<String>, scopes: &mut BTreeSet<String>) -> Result<(), String> {
        if self.name.is_empty() || !names.insert(self.name.clone()) {
            return Err("name: give each statement a name of its own".to_owned());
        }
        if self.registry_scopes.is_empty() || (self.is_global() && self.registry_scopes.len() > 1) {
            return Err("registryScopes: list repositories, or give \"*\" alone".to_owned());
        }
        for scope in &self.registry_scopes {
            if !scopes.insert(repository_of(scope)?) {
                return Err(format!("registryScopes: {scope:?} is listed twice; keep one"));
            }
        }
        self.check_verification().map_err(str::to_owned)
    }

    fn check_verification(&self) -> Result<(), &'static str> {
        let Verification { level, overrides, verify_timestamp } = &self.signature_verification;
        let has_trust = !self.trust_stores.is_empty() || !self.trusted_identities.is_empty();
        if verify_timestamp.as_deref().is_some_and(|when| !["always", "afterCertExpiry"].contains(&when)) {
            return Err("signatureVerification.verifyTimestamp: write always or afterCertExpiry");
        }
        if [overrides.authenticity, overrides.authentic_timestamp, overrides.expiry]
            .contains(&Some(Action::Skip))
        {
            return Err("signatureVerification.override: only revocation can be skipped");
        }
        match level {
            Level::Skip if self.is_global() => {
                Err("registryScopes: the level skip cannot have the scope \"*\"; list repositories")
            }
            Level::Skip if has_trust || *overrides != Overrides::default() => Err(
                "signatureVerification.level: skip takes no trustStores, trustedIdentities or override; remove them",
            ),
            Level::Skip => Ok(()),
            _ if self.trust_stores.is_empty() => Err("trustStores: name a store, such as \"ca:acme\""),
            _ if self.trusted_identities.is_empty() => Err("trustedIdentities: name an identity, or \"*\""),
            _ => Ok(()),
        }
    }
}

impl Verification {
    pub fn actions(&self) -> Actions {
        let usual = if self.level == Level::Strict { Action::Enforce } else { Action::Log };
        let authenticity = if self.level == Level::Audit { Action::Log } else { Action::Enforce };
        Actions {
            authenticity: self.overrides.authenticity.unwrap_or(authenticity),
            authentic_timestamp: self.overrides.authentic_timestamp.unwrap_or(usual),
            expiry: self.overrides.expiry.unwrap_or(usual),
            revocation: self.overrides.revocation.unwrap_or(usual),
        }
    }
}

/// Notation assumes no registry, so a scope begins with its host.
fn repository_of(scope: &str) -> Result<String, String> {
    if scope == "*" {
        return Ok(scope.to_owned());
    }
    let has_host =
        scope.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
    let repository = scope.parse::<Repository>().ok().filter(|_| has_host);
    repository.map(|repository| repository.to_string()).ok_or_else(|| {
        format!("registryScopes: write {scope:?} as HOST/REPOSITORY, with no tag and no wildcard")
    })
}
