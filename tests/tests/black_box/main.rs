//! qstate as its users meet it. All topics share this one binary, so that it is linked once.

mod aggregates;
mod back_pressure;
mod check;
mod cli;
mod client;
mod collections;
mod crashes;
mod demo;
mod encodings;
mod examples;
mod fixtures;
mod flights;
mod flights_sql;
mod following;
mod formats;
mod ingest;
mod jobs;
mod limits;
mod native;
mod queries;
mod rust_jobs;
mod sockets;
mod sources;
mod startup;
mod steps;
mod storage;
