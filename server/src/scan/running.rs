//! The images of a workload that its shim should remember, with their verdicts.

use countersign_proto::v1::RunningImage;
use countersign_workload::ImageRef;

use crate::wire;
use crate::workload::{Item, Judged};

/// With no Pods nothing runs, but a CronJob or a workload at zero must be able to start, so it counts too.
pub(super) fn images(item: &Item<'_>, judged: &[Judged]) -> Vec<RunningImage> {
    let mut images = Vec::new();
    for judged in judged {
        let Ok(image) = judged.image().parse::<ImageRef>() else { continue };
        if image.digest().is_none() {
            continue;
        }
        images.push(RunningImage {
            namespace: item.namespace.clone(),
            image: image.to_string(),
            written: as_written(item, judged, &image),
            verdict: Some(wire::verdict(&judged.verdict)),
        });
    }
    images
}

/// Finds how a new Pod would name the image. The template may have moved on to another tag.
fn as_written(item: &Item<'_>, judged: &Judged, image: &ImageRef) -> Vec<String> {
    let mut spellings = Vec::new();
    for container in &item.reported.on_restart {
        let has_image = judged.containers.split(',').any(|name| name == container.name);
        if has_image
            && let Ok(written) = container.image.parse::<ImageRef>()
            && written.repository() == image.repository()
            && written.tag() == image.tag()
        {
            spellings.push(container.image.clone());
        }
    }
    spellings
}
