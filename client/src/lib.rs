//! An async client for the live state of qstate jobs.
//!
//! ```no_run
//! use qstate_client::QueryableStateClient;
//!
//! # async fn example() -> Result<(), qstate_client::Error> {
//! let client = QueryableStateClient::connect("127.0.0.1:9069").await?;
//! let counts = client.state::<u64>("bumps", "itemCounts");
//! match counts.get("ABC").await? {
//!     Some(count) => println!("{count} bumps"),
//!     None => println!("never bumped"),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The client runs on tokio. Every call has a deadline, and until then it outlasts broken
//! connections, restarts and moved partitions by itself. Any call's future may be dropped at any
//! time.

mod client;
mod connection;
mod decimal;
mod error;
mod export;
mod hedge;
mod nodes;
mod output;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod peers;
mod retry;
mod routes;
mod slow;
mod state;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod upload;

pub use client::{Builder, QueryableStateClient, Stats};
pub use decimal::Decimal;
pub use error::{Error, ErrorKind};
pub use export::Export;
pub use output::OutputFile;
pub use qstate_proto::report::{
    BackPressure, BackfillReport, Cause, CheckpointStats, DiskStats, EventCounts, FiguresUnknown,
    Graph, GraphEdge, GraphSource, HotKey, IngestReport, JobReport, JobStats, JobStatus, Lag,
    Level, LineError, LogStats, MemoryStats, NodeReport, NodeStats, PartitionStats, ReadStats,
    Reject, RejectedEvent, SinkReport, SourceReport, Stage, StagePressure, StateOutcomes,
    StateReport, SubmitAction, SubmitReport,
};
pub use qstate_proto::{
    ErrorCode, ExportFormat, InvalidId, JobId, Overrides, Position, Timestamp, Value, key_of_parts,
    prefix_of_parts,
};
pub use state::content::Content;
pub use state::gather::Scored;
pub use state::parts::{ElementPage, Elements};
pub use state::scan::{Page, Scan, Top};
pub use state::watch::{Change, Removal, Watch};
pub use state::windows::{At, Merged, Window, WindowRange, Windows};
pub use state::{Entry, KeyLocation, State};
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use upload::InputFormat;
