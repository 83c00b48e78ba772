//! The client against scripted nodes on loopback.

mod connections;
mod fake;
mod jobs;
mod locations;
mod uploads;
mod windows;
