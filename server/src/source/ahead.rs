//! Parses one input on several threads, with the result that one parser would give.
//!
//! The input is cut into pieces at line ends, and each piece goes to a [fork](Parser::fork) of the parser.
//! That rests on a guess, since a line may end inside a record, as in a quoted cell. So the pieces are
//! taken back in order, and one counts only if the piece before it ended between two records. If not, the
//! leading parser reads it again.
//!
//! ```text
//! input    | lead | fork | fork | fork | waiting
//! ```

use std::collections::VecDeque;

use bytes::Bytes;

use super::fork::Fork;
use super::{Drained, Intake};
use crate::expr::Fields;
use crate::format::{Bookmark, Options, Parser, Unreadable};

/// It stops guessing once this many more guesses have been wrong than right.
const MAX_DOUBT: u32 = 8;

type Blocks = VecDeque<Bytes>;

/// A parser, and the input that it is to be given next.
struct Stretch {
    parser: Parser,
    blocks: Blocks,
}

impl Stretch {
    fn drain(&mut self, intake: &mut dyn Intake) -> Result<Drained, Unreadable> {
        while intake.drain(&mut self.parser)? == Drained::Parser {
            let Some(block) = self.blocks.pop_front() else { return Ok(Drained::Parser) };
            self.parser.push_block(block);
        }
        Ok(Drained::Full)
    }
}

struct Piece {
    blocks: Blocks,
    guess: Bookmark,
    /// `None` if it is of no use any more.
    fork: Option<Fork<Stretch>>,
}

pub struct ReadAhead {
    lead: Stretch,
    pieces: VecDeque<Piece>,
    waiting: Blocks,
    /// What the parser is to be told once it has all of that.
    ending: Option<fn(&mut Parser)>,
    doubt: u32,
}

impl ReadAhead {
    pub fn new(parser: Parser) -> Self {
        let (blocks, pieces, waiting) = Default::default();
        Self { lead: Stretch { parser, blocks }, pieces, waiting, ending: None, doubt: 0 }
    }

    /// It stands after the last record that was taken.
    pub fn parser(&self) -> &Parser {
        &self.lead.parser
    }

    pub fn is_unused(&self) -> bool {
        self.parser().is_unused() && self.waiting.is_empty()
    }

    /// See [`Parser::refit`].
    pub fn refit(&mut self, options: &Options, fields: &Fields) {
        self.lead.parser.refit(options, fields);
        self.pieces.iter_mut().for_each(|piece| piece.fork = None);
    }

    pub fn push(&mut self, mut block: Bytes) {
        // A parser copies what continues a record, so that is kept apart from the rest.
        if let Some(end) = self.parser().newline().and_then(|it| memchr::memchr(it, &block)) {
            self.waiting.push_back(block.split_to(end + 1));
        }
        self.waiting.extend((!block.is_empty()).then_some(block));
        self.ending = None;
    }

    pub fn pause(&mut self) {
        self.ending = Some(Parser::pause);
    }

    pub fn close(&mut self) {
        self.ending = Some(Parser::close);
    }

    /// Hands out what pieces it can, and says whether another thread could be kept busy with more input.
    pub fn wants_more(&mut self, intake: &mut dyn Intake) -> bool {
        while let Some(newline) = self.parser().newline().filter(|_| self.doubt < MAX_DOUBT)
            && let Some(piece_bytes) = intake.room_to_fork()
        {
            if self.waiting.iter().map(Bytes::len).sum::<usize>() < piece_bytes {
                return true;
            }
            if self.pieces.is_empty() {
                // The lead may be in the middle of a line.
                let Some(rest_of_line) = take_lines(&mut self.waiting, newline, 0) else { break };
                self.lead.blocks.extend(rest_of_line);
            }
            let Some(blocks) = take_lines(&mut self.waiting, newline, piece_bytes) else { break };
            let mut stretch = Stretch { parser: self.parser().fork(), blocks: blocks.clone() };
            let (guess, bytes) = (stretch.parser.bookmark(), blocks.iter().map(Bytes::len).sum());
            // An error is left for the lead to meet, which knows its line.
            let work =
                move |intake: &mut dyn Intake| stretch.drain(intake).is_ok().then_some(stretch);
            self.pieces.push_back(Piece { blocks, guess, fork: Fork::start(intake, bytes, work) });
        }
        false
    }

    /// Gives `intake` the next records.
    pub fn drain(&mut self, intake: &mut dyn Intake) -> Result<Drained, Unreadable> {
        while self.lead.drain(intake)? == Drained::Parser {
            if !self.pieces.is_empty() && intake.records() > 0 {
                break;
            }
            if let Some(piece) = self.pieces.pop_front() {
                if self.take_back(piece, intake) {
                    break;
                }
            } else if !self.waiting.is_empty() {
                self.lead.blocks.append(&mut self.waiting);
            } else if let Some(tell) = self.ending.take() {
                tell(&mut self.lead.parser);
            } else {
                return Ok(Drained::Parser);
            }
        }
        Ok(Drained::Full)
    }

    /// Says whether `intake` has been given the piece's records. If not, the piece is the lead's to read.
    fn take_back(&mut self, Piece { blocks, guess, fork }: Piece, intake: &mut dyn Intake) -> bool {
        let lines = self.parser().confirm(&guess);
        self.doubt = if lines.is_some() { self.doubt.saturating_sub(1) } else { self.doubt + 1 };
        let Some(done) = fork.zip(lines).and_then(|(fork, lines)| fork.join(intake, lines)) else {
            self.lead.blocks = blocks;
            return false;
        };
        self.lead.parser.join(done.parser, &guess);
        self.lead.blocks = done.blocks;
        true
    }
}

/// Takes as many whole lines as fit in `most_bytes`, or else the first. `None` if no line is whole.
fn take_lines(blocks: &mut Blocks, newline: u8, most_bytes: usize) -> Option<Blocks> {
    let (mut room, mut end) = (most_bytes, None);
    for (index, block) in blocks.iter().enumerate() {
        let fitting = &block[..room.min(block.len())];
        end = memchr::memrchr(newline, fitting).map(|at| (index, at)).or(end);
        room -= fitting.len();
        if room == 0 {
            end = end.or_else(|| memchr::memchr(newline, block).map(|at| (index, at)));
            if end.is_some() {
                break;
            }
        }
    }
    let (index, at) = end?;
    let mut taken: Blocks = blocks.drain(..index).collect();
    taken.push_back(blocks[0].split_to(at + 1));
    blocks.pop_front_if(|rest| rest.is_empty());
    Some(taken)
}
