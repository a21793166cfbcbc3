//! Finds few and narrow globs for some of the inventory's repositories.

use std::collections::{BTreeMap, BTreeSet};

/// Docker Hub's official images are as many and as unrelated as a registry's.
const OFFICIAL_IMAGES: &str = "index.docker.io/library/";

/// The globs match all of `wanted`, and no other of `all`. None spans a whole registry.
pub(super) fn globs_for(wanted: &BTreeSet<&str>, all: &BTreeSet<&str>) -> Vec<String> {
    let has_only_wanted = |folder: &&str| {
        let mut inside = all.range(*folder..).take_while(|repository| repository.starts_with(folder));
        *folder != OFFICIAL_IMAGES && inside.all(|repository| wanted.contains(repository))
    };
    let mut by_folder = BTreeMap::<&str, Vec<&str>>::new();
    for repository in wanted {
        let widest = folders_of(repository).find(has_only_wanted);
        by_folder.entry(widest.unwrap_or(repository)).or_default().push(repository);
    }
    by_folder.into_values().filter_map(|repositories| narrowest_glob(&repositories)).collect()
}

fn narrowest_glob(repositories: &[&str]) -> Option<String> {
    let (first, others) = repositories.split_first()?;
    if others.is_empty() {
        return Some((*first).to_owned());
    }
    let shared = folders_of(first).filter(|folder| others.iter().all(|other| other.starts_with(folder)));
    shared.last().map(|folder| format!("{folder}**"))
}

/// Lists the folders that a repository is in, each with its `/`, from the widest below the registry.
fn folders_of(repository: &str) -> impl Iterator<Item = &str> {
    repository.match_indices('/').skip(1).filter_map(|(place, _)| repository.get(..=place))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn globs(wanted: &[&str], others: &[&str]) -> Vec<String> {
        globs_for(&wanted.iter().copied().collect(), &wanted.iter().chain(others).copied().collect())
    }

    #[test]
    fn repositories_share_a_glob_only_in_a_folder_that_has_no_other() {
        let shop = ["r.io/acme/shop/api", "r.io/acme/shop/web"];
        assert_eq!(globs(&shop, &[]), ["r.io/acme/shop/**"]);
        assert_eq!(globs(&shop, &["r.io/acme/legacy", "r.io/acme/shop"]), ["r.io/acme/shop/**"]);
        assert_eq!(globs(&shop, &["r.io/acme/shop/old"]), shop);
        assert_eq!(globs(&["r.io/acme/shop/api", "r.io/acme/web"], &[]), ["r.io/acme/**"]);
        assert_eq!(globs(&["r.io/acme/web"], &[]), ["r.io/acme/web"]);
    }

    #[test]
    fn no_glob_spans_a_registry_or_the_official_images() {
        for repositories in [
            ["r.io/api", "r.io/web"],
            ["r.io/acme/web", "r.io/other/web"],
            ["index.docker.io/library/nginx", "index.docker.io/library/redis"],
        ] {
            assert_eq!(globs(&repositories, &[]), repositories);
        }
    }
}
