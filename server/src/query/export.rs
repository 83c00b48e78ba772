//! Exports every row of a state, from a cut of its job. So all are from one position, and no ingest waits for the
//! caller.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use parking_lot::Mutex;
use qstate_proto::wire::{Content, Exported, WindowQuery};
use qstate_proto::{ApiError, ErrorCode, Position};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;

use super::read::Target;
use crate::error::{internal, not_ready};
use crate::exec::{self, block_on};
use crate::log::Point;
use crate::node::Node;
use crate::runtime::Job;
use crate::state::{
    KeyRange, ReadBudget, ReadFailure, ReadRequest, ReadTier, Selection, State, StateRow,
    StateWriter,
};
use crate::tabular::{ExportFormat, Hint, Table, hints_for};
use crate::task::Slice;

const KEYS_AT_ONCE: usize = 1024;
const PIECE_BYTES: usize = 256 << 10;
/// A caller that takes nothing for this long loses its export, which holds disk and a turn.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

/// Dropping it stops the export.
pub struct Export(mpsc::Receiver<Result<Exported, ApiError>>);

impl Export {
    pub fn start(
        node: &Arc<Node>,
        job: Arc<Job>,
        state: &str,
        format: ExportFormat,
    ) -> Result<Self, ApiError> {
        let (target, (pieces, receiver), node) =
            (Target::new(&job, state)?, mpsc::channel(2), node.clone());
        let turn = node.transfers.try_export()?;
        drop(exec::unblock(move || {
            let _held = (turn, node.transfers.hold());
            let sender = Sender {
                node: &node,
                pieces,
                latest: Mutex::new((Exported::default(), Instant::now())),
            };
            if let Err(error) = sender.export(job, target, format) {
                let _ = sender.send(Err(error));
            }
        }));
        Ok(Self(receiver))
    }

    /// It must not be asked after the last piece, or an error.
    pub async fn next(&mut self) -> Result<Exported, ApiError> {
        self.0.recv().await.unwrap_or_else(|| {
            Err(ApiError::new(ErrorCode::Timeout, "the export has been given up"))
        })
    }
}

struct Sender<'n> {
    node: &'n Node,
    pieces: mpsc::Sender<Result<Exported, ApiError>>,
    /// How far it has come, and when the caller was last told.
    latest: Mutex<(Exported, Instant)>,
}

impl Sender<'_> {
    fn export(&self, job: Arc<Job>, target: Target, format: ExportFormat) -> Result<(), ApiError> {
        let scratch = self.node.settings().scratch()?;
        let slices = block_on(self.node.coordinator.cut(&job, scratch.path()))?;
        let (plan, entry, index) =
            (target.replicas.plan.clone(), job.entry.clone(), target.index());
        let incarnation = target.replicas.incarnation;
        // A job that is deleted meanwhile must not stay in memory.
        drop((job, target));
        if slices.iter().any(|it| it.ledger.schema.revision != entry.schema.revision) {
            return Err(not_ready("the job has just been updated"));
        }
        let open = |Slice { ledger, store }: &Slice| {
            let (plan, moment) = (&ledger.plans(&plan)[index], ledger.moments()[index]);
            Ok(StateWriter::open(
                0,
                entry.schema.states[index].id,
                plan,
                moment,
                store.snapshot()?,
            )?
            .shared)
        };
        let states = slices.iter().map(open).collect::<Result<Vec<_>, ApiError>>()?;
        let keys: u64 = states.iter().map(|it| it.estimate_keys()).sum::<Result<_, _>>()?;

        let state = &plan.states[index];
        let mut columns = vec![(
            "key".to_owned(),
            if state.key_parts.is_some() { Hint::None } else { Hint::Text },
        )];
        columns.extend(
            state
                .windowing
                .iter()
                .flat_map(|_| ["window_start", "window_end"])
                .map(|it| (it.to_owned(), Hint::None)),
        );
        let fields = Vec::from_iter(
            hints_for(state)
                .into_iter()
                .map(|(name, hint)| (name.unwrap_or_else(|| "value".to_owned()), hint)),
        );
        for (name, _) in &mut columns {
            *name =
                StateRow::own_name(name, |name| fields.iter().any(|it| it.0 == name)).into_owned();
        }
        columns.extend(fields);
        let mut table = Table::new(format, columns, self, scratch.path()).map_err(failure)?;
        let position = Position::new(incarnation, Point::after(slices[0].ledger.sequence).0);
        self.begin(position, keys * if table.spools() { 2 } else { 1 })?;

        let mut done = 0;
        for (state, slice) in states.iter().zip(&slices) {
            let (mut range, clock) = (KeyRange::default(), slice.ledger.clock());
            while let page @ [.., last] = &state.list_keys(&range, KEYS_AT_ONCE)?.keys[..] {
                page.iter().try_for_each(|key| write_rows(state, key, clock, &mut table))?;
                range.skip_past(&last.key);
                done += page.len() as u64;
                self.note(done.min(keys)).map_err(failure)?;
            }
        }
        let rows = table.rows.max(1);
        table
            .finish(|written| {
                self.note(keys + (u128::from(written) * u128::from(keys) / u128::from(rows)) as u64)
            })
            .map_err(failure)?;
        let last = self.latest.lock().0.clone();
        self.send(Ok(Exported { done: last.total, is_last: true, ..last })).map_err(failure)
    }

    fn begin(&self, position: Position, total: u64) -> Result<(), ApiError> {
        let first = Exported { position, total, ..Exported::default() };
        self.latest.lock().0 = first.clone();
        self.send(Ok(first)).map_err(failure)
    }

    /// Tells the caller how far it has come, if no piece has lately.
    fn note(&self, done: u64) -> io::Result<()> {
        self.latest.lock().0.done = done;
        if self.node.settings().reserve().shortfall().is_some() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let is_due = self.latest.lock().1.elapsed() > POLL;
        if is_due { (&mut &*self).write(&[]).map(drop) } else { Ok(()) }
    }

    fn send(&self, mut piece: Result<Exported, ApiError>) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline && !self.node.transfers.is_interrupted() {
            match block_on(self.pieces.send_timeout(piece, POLL)) {
                Ok(()) => return Ok(()),
                Err(SendTimeoutError::Timeout(unsent)) => piece = unsent,
                Err(SendTimeoutError::Closed(_)) => break,
            }
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for &Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (bytes, mut latest) = (&bytes[..bytes.len().min(PIECE_BYTES)], self.latest.lock());
        latest.1 = Instant::now();
        self.send(Ok(Exported { bytes: bytes.to_vec().into(), ..latest.0.clone() }))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_rows(
    state: &State,
    key: &crate::state::Listed,
    clock: i64,
    table: &mut Table<&Sender>,
) -> Result<(), ApiError> {
    let (budget, all) = (
        ReadBudget::new(&ReadTier::Unbounded),
        WindowQuery::List { from: None, to: None, limit: Some(u32::MAX) },
    );
    let request = ReadRequest {
        key: key.into(),
        windows: state.plan.windowing.as_ref().map(|_| &all),
        selection: Selection::WHOLE,
        budget: &budget,
    };
    let unreadable = |why: ReadFailure| {
        let code = if matches!(why, ReadFailure::Store(_)) {
            ErrorCode::Internal
        } else {
            ErrorCode::TooLarge
        };
        ApiError::new(
            code,
            format!("the key {} cannot be exported: {why}", crate::text::Quoted(&key.key)),
        )
    };
    let rows = match state.read(request, || clock).map_err(unreadable)?.entry.map(|it| it.content) {
        Some(Content::Value(value)) => vec![(None, value)],
        Some(Content::Windows { windows, .. }) => {
            windows.into_iter().map(|it| (Some((it.start, it.end)), it.value)).collect()
        }
        _ => Vec::new(),
    };
    for (window, value) in rows {
        let (row, arena) = (StateRow { window, time: 0, value: &*value }, Bump::new());
        table
            .push(row.with_key(&state.plan, &key.key, true, &arena), Hint::None)
            .map_err(failure)?;
    }
    Ok(())
}

fn failure(error: io::Error) -> ApiError {
    match error.kind() {
        io::ErrorKind::StorageFull => {
            ApiError::new(ErrorCode::DiskFull, "the node has no room on its disk for the export")
        }
        _ => internal(format!("the export has failed: {error}")),
    }
}
