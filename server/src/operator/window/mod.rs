//! Windows. A key has a cell for each session, or for each pane: the stretch of time that tumbling and
//! sliding windows are made of. An event changes one cell, and a read merges a window from its panes.
//!
//! ```text
//! size 3m, slide 1m    panes     [10:00]  [10:01]  [10:02]  [10:03]
//!                      counts       2        0        5        1
//!                      windows   10:00..10:03 = 7,   10:01..10:04 = 6
//! ```

mod assign;
mod change;

pub use assign::Assignment;
pub use change::{WindowChange, emit_time, has_end_timers};
