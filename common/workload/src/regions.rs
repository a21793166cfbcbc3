//! Splits namespaces into parts that one label selector each can name. A webhook or a binding takes
//! only one selector, and a selector has no "or".

use crate::scope::{LabelSelector, Labels, Operator, Requirement};

impl LabelSelector {
    /// Selectors that do not overlap, and together match what this does and `other` does not.
    pub fn minus(&self, other: &Self) -> Vec<Self> {
        if !self.and(other).can_match() {
            return vec![self.clone()];
        }
        let (mut parts, mut inside) = (Vec::new(), self.clone());
        for requirement in &other.0 {
            parts.push(inside.and(&Self(vec![opposite(requirement)])));
            inside = inside.and(&Self(vec![requirement.clone()]));
        }
        parts.retain(Self::can_match);
        parts
    }

    pub fn can_match(&self) -> bool {
        self.0.iter().all(|Requirement { key, .. }| {
            let on_key = Self(self.0.iter().filter(|requirement| requirement.key == *key).cloned().collect());
            // No label can have a space in it, so that stands for any value that is not named.
            let values =
                on_key.0.iter().flat_map(|requirement| &requirement.values).map(String::as_str).chain([" "]);
            let mut candidates =
                values.map(|value| Labels::from([(key.clone(), value.to_owned())])).chain([Labels::new()]);
            candidates.any(|labels| on_key.matches(&labels))
        })
    }

    /// What any of `selectors` matches, and the rest, each as selectors that do not overlap.
    pub fn partition<'a>(selectors: impl IntoIterator<Item = &'a Self>) -> (Vec<Self>, Vec<Self>) {
        let (mut inside, mut outside) = (Vec::new(), vec![Self::default()]);
        for selector in selectors {
            inside.extend(outside.iter().map(|part| part.and(selector)).filter(Self::can_match));
            outside = outside.iter().flat_map(|part| part.minus(selector)).collect();
            if inside.len() + outside.len() > MAX_PARTS {
                return (vec![Self::default()], Vec::new());
            }
        }
        if outside.is_empty() { (vec![Self::default()], outside) } else { (inside, outside) }
    }
}

/// Past this many, everything counts as matched.
const MAX_PARTS: usize = 32;

fn opposite(requirement: &Requirement) -> Requirement {
    let operator = match requirement.operator {
        Operator::In => Operator::NotIn,
        Operator::NotIn => Operator::In,
        Operator::Exists => Operator::DoesNotExist,
        Operator::DoesNotExist => Operator::Exists,
    };
    Requirement { operator, ..requirement.clone() }
}
