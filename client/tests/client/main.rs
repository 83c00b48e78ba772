//! The client against scripted nodes on loopback.

mod access;
mod combining;
mod connections;
mod fake;
mod jobs;
mod locations;
mod reads;
mod slow;
mod uploads;
mod watches;
mod windows;
