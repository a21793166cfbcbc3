//! Shapes text for warnings, which Kubernetes drops if they hold a newline and clients may cut
//! after 120 characters.

const HEADLINE_IMAGE_LENGTH: usize = 56;

/// The opening of every warning and denial: cause, image and policy, in that order.
pub fn headline(cause: &str, image: &str, policy: Option<&str>) -> String {
    let image = shorten(&one_line(&brief(image)), HEADLINE_IMAGE_LENGTH);
    match policy {
        Some(policy) => format!("{cause}: {image} (policy {policy})."),
        None => format!("{cause}: {image}."),
    }
}

/// A reference without its digest, or with the start of it where there is no tag.
pub fn brief(image: &str) -> String {
    match image.split_once('@') {
        Some((name, _)) if name.rsplit('/').next().is_some_and(|last| last.contains(':')) => name.to_owned(),
        Some((name, digest)) => format!("{name}@{}", digest.chars().take(19).collect::<String>()),
        None => image.to_owned(),
    }
}

/// Replaces control characters, so that outside text cannot break a line or drive a terminal.
pub fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Cuts the middle out of text that has more than `limit` characters.
pub fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let kept = limit.saturating_sub(3);
    let head: String = text.chars().take(kept / 2).collect();
    let tail: String = text.chars().skip(length - kept.div_ceil(2)).collect();
    format!("{head}...{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_fits_in_120_characters_whatever_the_image() {
        let image = format!("registry.example.com/{}/app:v1@sha256:{}", "team/".repeat(40), "a".repeat(64));
        let line = headline("registry unreachable", &image, Some("images-must-be-signed"));
        assert!(line.len() <= 120, "{line}");
        assert!(line.starts_with("registry unreachable: registry.example.com/"), "{line}");
        assert!(line.ends_with("/app:v1 (policy images-must-be-signed)."), "{line}");
    }

    #[test]
    fn a_digest_is_kept_only_where_there_is_no_tag() {
        let image = format!("host:5000/app@sha256:{}", "a".repeat(64));
        assert_eq!(headline("x", &image, None), "x: host:5000/app@sha256:aaaaaaaaaaaa.");
        assert_eq!(headline("x", "a\nb\x1b", None), "x: a b .");
    }
}
