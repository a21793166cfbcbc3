//! What must hold for any input to the parsers. Each function panics where it does not.

pub mod notation;
// The shim has no library to depend on.
#[path = "../../shim/src/reporting/events/spool.rs"]
mod spool;

use countersign_policy::{Batch, Document, PolicySet, SourceFile};
use countersign_proto::v1::Event;
use countersign_workload::{Glob, ImageRef, Spellings};

/// A reference is printed in a form that means the same.
pub fn reference(text: &str) {
    if let Ok(image) = text.parse::<ImageRef>() {
        assert_eq!(
            image.to_string().parse::<ImageRef>().ok().map(|again| again.repository().to_string()),
            Some(image.repository().to_string())
        );
    }
}

/// Takes a glob, a space and an image. The shim gets a glob as printed, and must match as the service does.
pub fn glob(text: &str) {
    let (glob, image) = text.split_once(' ').unwrap_or((text, "nginx"));
    if let (Ok(glob), Ok(image)) = (glob.parse::<Glob>(), image.parse::<ImageRef>()) {
        let verdict = |glob: Glob| {
            (glob.matches(&Spellings::from(&image)), glob.awaits_digest(&Spellings::from(&image)))
        };
        assert_eq!(glob.to_string().parse().ok().map(verdict), Some(verdict(glob)));
    }
}

/// Whatever is in a segment, the next event gets through and the spool drains.
pub fn spool(content: &[u8]) -> std::io::Result<()> {
    let (folder, event) = (tempfile::tempdir()?, Event { id: "next".to_owned(), ..Event::default() });
    std::fs::write(folder.path().join("000000000000.events"), content)?;
    let (mut spool, mut last) = (spool::Spool::open(folder.path(), u64::MAX), None);
    spool.append(&event)?;
    assert_eq!(spool.lines_from(1), 1);
    while let Some(segment) = spool.oldest()? {
        spool.remove(segment.number)?;
        last = Some((segment.events, segment.damaged, segment.was_newest));
    }
    assert_eq!(last, Some((vec![event], 0, true)));
    Ok(())
}

/// A document that is accepted can be loaded again from the database.
pub fn documents(content: &[u8]) {
    let batch = Batch::read(&[SourceFile { name: "input.yaml".to_owned(), content: content.to_vec() }]);
    for document in &batch.documents {
        assert!(Document::from_body(document.body()).is_ok(), "{}", document.body());
    }
    drop(PolicySet::new(&batch.documents));
}

#[cfg(test)]
mod tests {
    /// Seeds, and every input that has ever failed.
    fn corpus(target: &str) -> Vec<Vec<u8>> {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
        folder.read_dir().unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect()
    }

    #[test]
    fn the_kept_inputs_pass() {
        corpus("reference").iter().for_each(|input| super::reference(str::from_utf8(input).unwrap()));
        corpus("glob").iter().for_each(|input| super::glob(str::from_utf8(input).unwrap()));
        corpus("spool").iter().for_each(|input| super::spool(input).unwrap());
        corpus("documents").iter().for_each(|input| super::documents(input));
        assert!(corpus("jws").iter().filter(|input| super::notation::jws(input)).count() > 0);
        assert!(corpus("cose").iter().filter(|input| super::notation::cose(input)).count() > 0);
    }
}
