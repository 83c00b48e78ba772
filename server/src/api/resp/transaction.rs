//! The commands between `MULTI` and `EXEC`. They are run in order, but events go on being applied
//! between them: partitions advance on their own, so there is no one moment to read them all at.

use super::fault::{Fault, Outcome};
use super::session::Session;
use crate::api::gate::{Room, SMALL_BYTES};
use crate::units::Size;

#[derive(Default)]
pub struct Transaction {
    /// The commands as they arrived.
    pub frames: Vec<u8>,
    count: usize,
    room: Room,
    is_aborted: bool,
}

impl Transaction {
    pub async fn queue(&mut self, frame: &[u8], session: &Session) -> Outcome {
        if !self.is_aborted {
            let bytes = self.frames.len() + frame.len();
            self.make_room(bytes, session).await.inspect_err(|_| self.abort())?;
            self.frames.extend_from_slice(frame);
            self.count += 1;
        }
        Ok(())
    }

    async fn make_room(&mut self, bytes: usize, session: &Session) -> Outcome {
        if bytes <= self.room.bytes().max(SMALL_BYTES) {
            return Ok(());
        }
        let max_bytes = session.node.settings().max_request_bytes;
        if bytes > max_bytes {
            let limit = Size::of(max_bytes.max(SMALL_BYTES));
            return Err(Fault::too_large(format!("MULTI queues at most {limit} (--max-request)")));
        }
        let wanted = max_bytes.min(2 * bytes);
        session.gate.room_for_request(&mut self.room, wanted).await?;
        self.frames.reserve_exact(wanted - self.frames.len());
        Ok(())
    }

    /// After a command is refused, the rest are taken and dropped, and `EXEC` fails.
    pub fn abort(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }

    /// How many commands there are to run.
    pub fn commands(&self) -> Outcome<usize> {
        if self.is_aborted {
            return Err(Fault::bad("EXECABORT", "a command was refused, so none was run"));
        }
        Ok(self.count)
    }
}
