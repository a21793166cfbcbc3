//! A queue of events on disk: numbered segment files with one event to a line. A line is a
//! checksum, a space and the protobuf in base64, so damage costs only the lines that it touches.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_proto::v1::Event;
use countersign_workload::Digest;
use prost::Message as _;

/// A segment is uploaded in one call.
const SEGMENT_BYTES: u64 = 1 << 20;
const EXTENSION: &str = "events";

pub(super) struct Spool {
    folder: PathBuf,
    capacity: u64,
    /// The size of each segment, by number.
    segments: BTreeMap<u64, u64>,
    /// The last segment, while it may still grow.
    open: Option<File>,
}

pub(super) struct Segment {
    pub number: u64,
    pub events: Vec<Event>,
    /// Lines that could not be read.
    pub damaged: u64,
    pub was_newest: bool,
}

impl Spool {
    /// A folder that cannot be used shows when an event is appended, and stops nothing.
    pub fn open(folder: &Path, capacity: u64) -> Self {
        let mut spool = Self { folder: folder.to_owned(), capacity, segments: BTreeMap::new(), open: None };
        for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if let Some(number) = number.filter(|&number| path == spool.path(number)) {
                spool.segments.insert(number, path.metadata().map_or(0, |metadata| metadata.len()));
            }
        }
        spool
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().sum()
    }

    /// Returns once the event is on disk.
    pub fn append(&mut self, event: &Event) -> io::Result<()> {
        let payload = BASE64_STANDARD.encode(event.encode_to_vec());
        let line = format!("{} {payload}\n", checksum(&payload));
        if self.bytes() + line.len() as u64 > self.capacity {
            return Err(io::Error::other("the spool is full"));
        }
        // After a failed write the file stays closed, so no good line follows half of one.
        let mut file = self.open.take().map_or_else(|| self.start_segment(), Ok)?;
        let whole_length = file.metadata()?.len();
        if let Err(error) = file.write_all(line.as_bytes()).and_then(|()| file.sync_data()) {
            self.undo_append(&file, whole_length).ok();
            return Err(error);
        }
        if let Some(size) = self.segments.values_mut().next_back() {
            *size += line.len() as u64;
            self.open = (*size < SEGMENT_BYTES).then_some(file);
        }
        Ok(())
    }

    /// Reads the oldest segment, which then grows no more.
    pub fn oldest(&mut self) -> io::Result<Option<Segment>> {
        self.oldest_from(0)
    }

    /// As [`Self::oldest`], among the segments with this number or a higher one.
    pub fn oldest_from(&mut self, first: u64) -> io::Result<Option<Segment>> {
        let mut numbers = self.segments.range(first..).map(|(&number, _)| number);
        let Some(number) = numbers.next() else { return Ok(None) };
        let was_newest = numbers.next().is_none();
        if was_newest {
            self.open = None;
        }
        let mut segment = Segment { number, events: Vec::new(), damaged: 0, was_newest };
        match fs::read(self.path(number)) {
            Ok(content) => String::from_utf8_lossy(&content).lines().for_each(|line| match decode(line) {
                Some(event) => segment.events.push(event),
                None => segment.damaged += 1,
            }),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound
                        | ErrorKind::IsADirectory
                        | ErrorKind::NotADirectory
                        | ErrorKind::PermissionDenied
                ) =>
            {
                segment.damaged = 1
            }
            Err(error) => return Err(error),
        }
        Ok(Some(segment))
    }

    /// How many events the segments with this number or a higher one hold.
    pub fn lines_from(&self, first: u64) -> u64 {
        let contents =
            self.segments.range(first..).filter_map(|(&number, _)| fs::read(self.path(number)).ok());
        contents.map(|content| String::from_utf8_lossy(&content).lines().count() as u64).sum()
    }

    pub fn remove(&mut self, number: u64) -> io::Result<()> {
        self.segments.remove(&number);
        fs::remove_file(self.path(number))
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// Half a line would be counted as a lost event, and a full disk would gather empty segments.
    fn undo_append(&mut self, file: &File, whole_length: u64) -> io::Result<()> {
        match self.segments.keys().next_back() {
            Some(&number) if whole_length == 0 => self.remove(number),
            _ => file.set_len(whole_length),
        }
    }

    fn start_segment(&mut self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let number = self.segments.keys().next_back().map_or(0, |last| last.saturating_add(1));
        let file = File::options().create(true).append(true).open(self.path(number))?;
        self.segments.insert(number, 0);
        File::open(&self.folder)?.sync_all()?;
        Ok(file)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:012}.{EXTENSION}"))
    }
}

fn checksum(payload: &str) -> String {
    format!("{:.8}", Digest::sha256(payload.as_bytes()).hex())
}

fn decode(line: &str) -> Option<Event> {
    let (_, payload) = line.split_once(' ').filter(|(sum, payload)| *sum == checksum(payload))?;
    Event::decode(BASE64_STANDARD.decode(payload).ok()?.as_slice()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(id: usize) -> Event {
        Event { id: id.to_string(), ..Event::default() }
    }

    fn drain(spool: &mut Spool) -> (Vec<Event>, u64) {
        let (mut events, mut damaged) = (Vec::new(), 0);
        while let Some(segment) = spool.oldest().unwrap() {
            spool.remove(segment.number).unwrap();
            events.extend(segment.events);
            damaged += segment.damaged;
        }
        (events, damaged)
    }

    #[test]
    fn an_event_that_comes_during_an_upload_outlives_it_and_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path(), u64::MAX);
        spool.append(&event(1)).unwrap();
        let uploading = spool.oldest().unwrap().unwrap();
        spool.append(&event(2)).unwrap();
        spool.remove(uploading.number).unwrap();

        let mut spool = Spool::open(folder.path(), u64::MAX);
        spool.append(&event(3)).unwrap();
        assert_eq!(drain(&mut spool), (vec![event(2), event(3)], 0));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_damaged_byte_costs_only_the_lines_that_it_touches() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path(), u64::MAX);
        let written: Vec<Event> = (0..4).map(event).collect();
        written.iter().for_each(|event| spool.append(event).unwrap());
        let (path, content) = (spool.path(0), fs::read(spool.path(0)).unwrap());
        for at in 0..content.len() {
            let mut spoilt = content.clone();
            spoilt[at] ^= 0x01;
            fs::write(&path, spoilt).unwrap();
            let (events, damaged) = drain(&mut Spool::open(folder.path(), u64::MAX));
            assert!(damaged == 1 && events.len() >= 2, "byte {at}");
            assert!(events.iter().all(|event| written.contains(event)), "byte {at}");
        }
    }

    #[test]
    fn a_full_spool_keeps_what_it_has_and_takes_more_once_drained() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path(), 20);
        spool.append(&event(1)).unwrap();
        assert_eq!(spool.append(&event(2)).unwrap_err().to_string(), "the spool is full");
        assert_eq!(drain(&mut spool).0, [event(1)]);
        spool.append(&event(3)).unwrap();
    }
}
