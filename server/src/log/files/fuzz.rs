//! The [fuzz target](crate::fuzz) of segments and frames.

use bytes::Bytes;

use super::segment::{HEADER_BYTES, Kind, Segment};
use super::segments::Replay;
use crate::log::{Event, EventWriter, Frame, Records, Section, Times};

/// The input is a group, whose checksums are made to fit, and is then written over the file's end.
/// Whatever recovery makes of that, a second recovery must find the same.
pub fn segment(input: &[u8]) {
    let job = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let directory = job.path().join("log");
    std::fs::create_dir(&directory).unwrap();
    let mut segment = Segment::create(&directory, 1, 1).unwrap();
    let kind = [Kind::Frames, Kind::Version1Frames][input.len() % 2];
    segment.write(kind, &mut [&[0; HEADER_BYTES], input].concat()).unwrap();
    let mut bytes = std::fs::read(&segment.path).unwrap();
    bytes.truncate(bytes.len().saturating_sub(input.last().map_or(0, |cut| usize::from(*cut))));
    std::fs::write(&segment.path, [&bytes, &input[input.len() / 2..]].concat()).unwrap();

    let recover = || {
        let (mut replay, mut frames) = (Replay::open(&directory, 1, 0..=0).ok()?, Vec::new());
        while let Some(frame) = replay.next().ok()? {
            for (_, mut events) in frame.records().iter().flat_map(|records| records.sections(0)) {
                while let Ok(Some(_)) = events.next() {}
            }
            frames.push(frame);
        }
        replay.finish().ok().map(|_| frames)
    };
    assert_eq!(recover(), recover());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut events = EventWriter::new(true);
    events.push(Event { record: 1, key: b"key", time: 5, ..Event::default() });
    let body = Bytes::copy_from_slice(events.bytes());
    let sections = vec![Section { partition: 0, state: 0, bytes: body.len() as u32 }];
    let payload = Records { times: Times::Version2, sections, body, ..Records::default() }.into();
    let mut bytes = Vec::new();
    Frame { payload, ..Frame::default() }.encode(&mut bytes);
    // An even length chooses the current layout, and a tick is three bytes.
    if bytes.len() % 2 == 1 {
        Frame::default().encode(&mut bytes);
    }
    vec![bytes]
}
