//! How much of an exception a team is shown.

use std::collections::BTreeSet;

use countersign_decision::Exception;

use crate::app::namespaces::Namespace;
use crate::app::{Result, View};
use crate::fleet::Snapshot;

/// This stands for the scope and the reason of an exception that is [`Share::Part`].
pub(super) const NOT_SHOWN: &str = "(not shown: it reaches beyond your namespaces)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    Nothing,
    /// The team has a part in it, but its scope and its reason may speak of others.
    Part,
    Whole,
}

pub(super) struct Shares<'a> {
    view: &'a View<'a>,
    own_namespaces: Vec<Namespace<'a>>,
    /// These have the name of one of the team's, in a cluster where they are not the team's.
    namesakes: Vec<Namespace<'a>>,
}

impl<'a> Shares<'a> {
    pub async fn of(view: &'a View<'a>, snapshot: &'a Snapshot) -> Result<Self> {
        let own_namespaces = view.own_namespaces(snapshot).await?;
        let mut namesakes = Vec::new();
        if !own_namespaces.is_empty() {
            let names = BTreeSet::from_iter(own_namespaces.iter().map(|own| own.name.clone()));
            namesakes = view.app.namespaces_named(snapshot, &Vec::from_iter(names)).await?;
            namesakes.retain(|namespace| !view.owns(namespace));
        }
        Ok(Self { view, own_namespaces, namesakes })
    }

    /// `teams` are those whose workloads it names or has let in.
    pub fn in_exception(&self, exception: &Exception, teams: &BTreeSet<String>) -> Share {
        if self.view.teams().is_none() {
            return Share::Whole;
        }
        let is_held = teams.iter().any(|team| self.view.sees_team(team));
        let is_held_by_others = teams.iter().any(|team| !self.view.sees_team(team));
        let scope = &exception.scope;
        if scope.workload.is_some() && is_held_by_others && !is_held {
            return Share::Nothing;
        }
        let named = self.own_namespaces.iter().filter(|namespace| namespace.is_named_by(exception));
        let own: BTreeSet<&String> = named.map(|namespace| &namespace.name).collect();
        if own.is_empty() && !is_held {
            return Share::Nothing;
        }
        let names_anothers = self.namesakes.iter().any(|namespace| namespace.is_named_by(exception));
        let names_only_own =
            !own.is_empty() && !names_anothers && scope.namespaces.iter().all(|name| own.contains(name));
        let is_for_one_workload = is_held && scope.workload.is_some() && scope.namespaces.len() <= 1;
        if (names_only_own || is_for_one_workload) && !is_held_by_others { Share::Whole } else { Share::Part }
    }
}
