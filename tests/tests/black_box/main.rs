//! qstate as its users meet it. All topics share this one binary, so that it is linked once.

mod aggregates;
mod back_pressure;
mod cli;
mod client;
mod crashes;
mod demo;
mod fixtures;
mod flights;
mod ingest;
mod jobs;
mod native;
mod queries;
mod rust_jobs;
mod sources;
mod startup;
mod storage;
