//! `IdentityProvider`: whose ID tokens count, and what their claims grant.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use url::Url;

use super::library::Library;
use super::{Hidden, Kind, check_team};
use crate::is_confidential;
use crate::read::{Cursor, Fields};
use crate::trust::Certificates;

/// Every token of a provider has the same values for these.
const COMMON_CLAIMS: [&str; 2] = ["iss", "aud"];

/// The claims of an ID token.
pub type Claims = Map<String, Value>;

#[derive(Debug)]
pub struct IdentityProvider {
    pub name: String,
    /// This is as it was written, since a token's `iss` must be the same text.
    pub issuer: String,
    /// This is also the client id.
    pub audience: String,
    /// These DER certificates are trusted beside the system's.
    pub ca: Vec<Vec<u8>>,
    pub client_secret: Option<Hidden<String>>,
    /// With none, they are chosen from what the provider offers.
    pub scopes: Vec<String>,
    pub grants: Vec<Grant>,
}

#[derive(Debug)]
pub struct Grant {
    /// A token must have all of these.
    pub claims: Vec<(String, String)>,
    pub role: GrantedRole,
    /// With none, the grant is for the whole fleet.
    pub teams: BTreeSet<String>,
}

/// Where several are granted, the last of these counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GrantedRole {
    Enrol,
    Viewer,
    Planner,
    Admin,
}

impl IdentityProvider {
    /// Returns the strongest role that these claims are granted, with all its teams.
    pub fn granted(&self, claims: &Claims) -> Option<(GrantedRole, BTreeSet<String>)> {
        // A session's claims may be from before the provider was changed.
        if !claims.get("iss").is_some_and(|issuer| *issuer == self.issuer)
            || !has_audience(claims, &self.audience)
        {
            return None;
        }
        let mut grants: Vec<&Grant> = self.grants.iter().filter(|grant| grant.matches(claims)).collect();
        let role = grants.iter().map(|grant| grant.role).max()?;
        grants.retain(|grant| grant.role == role);
        if grants.iter().any(|grant| grant.teams.is_empty()) {
            return Some((role, BTreeSet::new()));
        }
        Some((role, grants.iter().flat_map(|grant| grant.teams.clone()).collect()))
    }

    /// Names a token's holder for the audit trail: a person by a verified address, and any other by the subject.
    pub fn holder(&self, claims: &Claims) -> String {
        let name = ["email", "sub"].into_iter().find_map(|name| trusted_claim(claims, name)?.as_str());
        format!("{}:{}", self.name, name.unwrap_or_default())
    }

    pub(super) fn read(name: &str, top: &Fields<'_>, library: &Library<'_>) -> Option<Self> {
        let spec = top.require("spec")?.fields(&[
            "issuer",
            "audience",
            "ca",
            "clientSecretRef",
            "scopes",
            "grants",
        ])?;
        let issuer = spec.require("issuer").and_then(|at| at.checked(check_issuer));
        let audience = spec.require("audience").and_then(|at| at.text());
        let ca = spec.get("ca").and_then(|at| at.accept(Certificates::from_pem(at.text()?)));
        let client_secret = spec.get("clientSecretRef").and_then(|at| read_client_secret(&at, library));
        let scopes = spec.get("scopes").and_then(|at| at.non_empty_list(|at| at.text().map(str::to_owned)));
        let grants = spec.require("grants").and_then(|at| at.non_empty_list(|at| Grant::read(&at)));
        Some(Self {
            name: name.to_owned(),
            issuer: issuer?.to_owned(),
            audience: audience?.to_owned(),
            ca: ca.map(|ca| ca.der().to_vec()).unwrap_or_default(),
            client_secret,
            scopes: scopes.unwrap_or_default(),
            grants: grants?,
        })
    }
}

impl Grant {
    fn matches(&self, claims: &Claims) -> bool {
        self.claims.iter().all(|(name, wanted)| {
            let is_wanted = |value: &Value| scalar_text(value).as_ref() == Some(wanted);
            match trusted_claim(claims, name) {
                Some(Value::Array(values)) => values.iter().any(is_wanted),
                Some(value) => is_wanted(value),
                None => false,
            }
        })
    }

    fn read(at: &Cursor<'_>) -> Option<Self> {
        let fields = at.fields(&["claims", "role", "teams"])?;
        let claims = fields.require("claims").and_then(|at| read_claims(&at));
        let roles = [
            ("admin", GrantedRole::Admin),
            ("planner", GrantedRole::Planner),
            ("viewer", GrantedRole::Viewer),
            ("enrol", GrantedRole::Enrol),
        ];
        let role = fields.require("role").and_then(|at| at.choice(&roles))?;
        let teams = read_teams(&fields)?;
        if role != GrantedRole::Viewer && !teams.is_empty() {
            return fields
                .absent("teams")
                .refuse("only a viewer can be kept to teams; remove this, or use role: viewer");
        }
        Some(Self { claims: claims?, role, teams })
    }
}

pub fn has_audience(claims: &Claims, audience: &str) -> bool {
    match claims.get("aud") {
        Some(Value::Array(audiences)) => {
            // A token for several was handed to the one that `azp` names, which could replay it here.
            let is_anothers = audiences.len() > 1 && claims.get("azp").is_some_and(|party| party != audience);
            !is_anothers && audiences.iter().any(|named| named == audience)
        }
        named => named.is_some_and(|named| named == audience),
    }
}

/// A field that is there and blank, as from a template with a missing value, must not come to mean all teams.
pub(super) fn read_teams(fields: &Fields<'_>) -> Option<BTreeSet<String>> {
    let Some((_, at)) = fields.iter().find(|(name, _)| *name == "teams") else {
        return Some(BTreeSet::new());
    };
    let teams = at.non_empty_list(|at| at.checked(check_team).map(str::to_owned))?;
    Some(BTreeSet::from_iter(teams))
}

/// Anyone can give an address that the provider has not verified. Entra says so in `xms_edov`.
fn trusted_claim<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    let is_true = |flag: &&str| claims.get(*flag).and_then(scalar_text).is_some_and(|said| said == "true");
    let is_verified = ["email_verified", "xms_edov"].iter().any(is_true);
    if name == "email" && !is_verified { None } else { claims.get(name) }
}

/// Providers differ in whether an id or a flag is text, so both sides are compared as text.
fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn read_claims(at: &Cursor<'_>) -> Option<Vec<(String, String)>> {
    let mut claims = Vec::new();
    for (name, at) in at.mapping()?.iter() {
        let Some(value) = scalar_text(&at.to_json()).filter(|value| !value.is_empty()) else {
            return at.refuse("give one value; for several, write a grant for each");
        };
        claims.push((name.to_owned(), value));
    }
    if claims.iter().all(|(name, _)| COMMON_CLAIMS.contains(&name.as_str())) {
        return at
            .refuse("this would let in everyone whom the issuer knows; name a claim such as groups or sub");
    }
    Some(claims)
}

fn read_client_secret(at: &Cursor<'_>, library: &Library<'_>) -> Option<Hidden<String>> {
    let reference = at.fields(&["name", "namespace", "key"])?;
    let key = reference.get("key").and_then(|at| at.text());
    let secret = library.data(Kind::Secret, &reference, |data| {
        let text = key.map_or_else(|| data.sole_text("clientSecret"), |key| data.text(key))?;
        Ok(text.trim().to_owned())
    });
    secret.map(Hidden)
}

fn check_issuer(text: &str) -> Result<(), &'static str> {
    let url = Url::parse(text).map_err(|_| "write the issuer's URL, beginning with https://")?;
    if !is_confidential(&url) {
        return Err("begin it with https://; plain HTTP is only for loopback");
    }
    if url.query().is_some() || url.fragment().is_some() || url.password().is_some() || text.trim() != text {
        return Err("an issuer has no query, fragment, password or space");
    }
    Ok(())
}
