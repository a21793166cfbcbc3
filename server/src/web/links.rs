//! The pages' addresses. They are relative and all at one depth, so that a proxy may serve them under any path.

pub(super) fn link(page: &str, query: &[(&str, &str)]) -> String {
    let query = query.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { page.to_owned() } else { format!("{page}?{query}") }
}

pub(super) fn workloads(filter: &[(&str, &str)]) -> String {
    link("workloads", filter)
}

pub(super) fn workload([cluster, namespace, kind, name]: [&str; 4]) -> String {
    link("workload", &[("cluster", cluster), ("namespace", namespace), ("kind", kind), ("name", name)])
}

pub(super) fn image(image: &str) -> String {
    link("image", &[("image", image)])
}

pub(super) fn policy(name: &str) -> String {
    link("policy", &[("name", name)])
}

pub(super) fn cluster(name: &str) -> String {
    link("cluster", &[("name", name)])
}
