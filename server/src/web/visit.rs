//! One request by someone who has signed in.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use countersign_store::Filter;

use crate::app::access::{Caller, Principal, Right};
use crate::app::reports::filter;
use crate::app::{App, Error, Result, View};
use crate::wire::storable;

pub(super) struct Visit {
    pub app: Arc<App>,
    pub principal: Arc<Principal>,
    /// This has the fields of the address that are not empty.
    pub query: BTreeMap<String, String>,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let principal = parts.extensions.get::<Arc<Principal>>().cloned().ok_or(Error::UnknownToken)?;
        let fields = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let fields = fields.filter(|(_, value)| !value.trim().is_empty());
        let query = fields.map(|(name, value)| (name.into_owned(), storable(&value))).collect();
        Ok(Self { app: Arc::clone(app), principal, query })
    }
}

impl Visit {
    pub fn view(&self) -> Result<View<'_>> {
        self.app.view(&self.principal)
    }

    pub fn may(&self, right: Right) -> bool {
        self.principal.require(right).is_ok()
    }

    pub fn caller(&self, message: &str) -> Caller {
        Caller { principal: Arc::clone(&self.principal), message: storable(message.trim()) }
    }

    /// It is empty where the address has no such field.
    pub fn field(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn typed(&self, name: &str) -> Option<String> {
        self.query.get(name).map(|value| value.trim().to_owned())
    }

    pub fn choice(&self, name: &str, among: &[&str]) -> Option<String> {
        self.typed(name).map(|value| value.to_lowercase()).filter(|value| among.contains(&value.as_str()))
    }

    /// Names of clusters, namespaces and policies have no capitals, whatever was typed.
    pub fn place(&self) -> Filter {
        let [cluster, namespace, policy] =
            ["cluster", "namespace", "policy"].map(|name| self.field(name).trim().to_lowercase());
        filter(&cluster, &namespace, self.field("team").trim(), &policy)
    }

    /// As [`Self::place`], with the team spelt as the fleet spells it.
    pub async fn place_in_any_case(&self) -> Result<Filter> {
        let mut place = self.place();
        if let Some(team) = place.teams.iter_mut().flatten().next() {
            *team = self.view()?.spelling_of_team(team).await?;
        }
        Ok(place)
    }

    pub fn wants_csv(&self) -> bool {
        self.field("format") == "csv"
    }
}
