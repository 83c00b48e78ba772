//! Gives the records of one file or object to an intake.

use std::io;

use bytes::Bytes;

use super::{Drained, Intake, ReadAhead};
use crate::format::{Bookmark, Parser};

pub const CHANGED: &str = "it has changed since the job began to read it";
/// Input with no record in this many blocks gives the router its turn back all the same.
const MAX_BLOCKS_AT_ONCE: usize = 64;

/// What a file or an object holds, decompressed, from its parser's bookmark on.
pub trait Contents {
    /// It is empty at the end, and `None` if the file has been truncated. Nothing before `bookmark_offset`
    /// will be read again.
    fn next_block(&mut self, bookmark_offset: u64) -> io::Result<Option<Bytes>>;
}

/// Why a reader stopped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stopped {
    /// It has more.
    Midway,
    AtEnd,
    Truncated,
}

pub struct Reader<C> {
    pub contents: C,
    ahead: ReadAhead,
    /// The file may grow, so its last line is not whole until it has a newline.
    is_growing: bool,
    /// Why no more can be read. It is told once the records before it are taken.
    ending: Option<io::Result<Stopped>>,
}

impl<C: Contents> Reader<C> {
    pub fn new(contents: C, parser: Parser, is_growing: bool) -> Self {
        let ending = (!parser.takes_pushes()).then_some(Ok(Stopped::AtEnd));
        Self { contents, ahead: ReadAhead::new(parser), is_growing, ending }
    }

    /// Gives `intake` the next records. Even after an error, [`Self::bookmark`] covers those given.
    pub fn read(&mut self, intake: &mut dyn Intake) -> io::Result<Stopped> {
        for _ in 0..MAX_BLOCKS_AT_ONCE {
            if !self.ahead.wants_more(intake) || self.ending.is_some() {
                if self.ahead.drain(intake).map_err(io::Error::other)? == Drained::Full {
                    break;
                }
                if let Some(ending) = self.ending.take() {
                    return ending;
                }
            }
            self.ending = self.read_block().transpose();
        }
        Ok(Stopped::Midway)
    }

    fn read_block(&mut self) -> io::Result<Option<Stopped>> {
        match self.contents.next_block(self.ahead.parser().offset())? {
            None => return Ok(Some(Stopped::Truncated)),
            Some(block) if !block.is_empty() => {
                self.ahead.push(block);
                return Ok(None);
            }
            Some(_) if self.is_growing => self.ahead.pause(),
            Some(_) => self.ahead.close(),
        }
        Ok(Some(Stopped::AtEnd))
    }

    /// The point after the records that have been given out.
    pub fn bookmark(&self) -> Bookmark {
        self.ahead.parser().bookmark()
    }
}
