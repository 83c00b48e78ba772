//! A disk that fails on command, for the [simulation](crate::simulation).
//!
//! The real file stands for the page cache, and an image in memory for what a power loss would
//! leave of it. It affects only the thread that has installed it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use fastrand::Rng;

/// What is written whole or not at all. A real one is larger, and so tears less often.
const SECTOR_BYTES: usize = 64;

thread_local!(static DISK: RefCell<Option<Disk>> = const { RefCell::new(None) });

pub struct Disk {
    random: Rng,
    files: BTreeMap<PathBuf, Image>,
    pub is_full: bool,
    pub next_sync_fails: bool,
    /// After this many more operations, all fail: the process is as good as dead.
    pub dies_in: Option<u32>,
}

struct Image {
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl Image {
    /// Writes back the dirty sectors that `arrive`, and takes all for clean, as Linux does.
    fn write_back(&mut self, path: &Path, mut arrives: impl FnMut() -> bool) {
        let cached = fs::read(path).unwrap();
        if arrives() {
            self.durable.resize(cached.len(), 0);
        }
        let length = cached.len().min(self.durable.len());
        for sector in std::mem::take(&mut self.dirty_sectors).into_iter().filter(|_| arrives()) {
            let [start, end] = [sector, sector + 1].map(|it| length.min(it * SECTOR_BYTES));
            self.durable[start..end].copy_from_slice(&cached[start..end]);
        }
    }
}

impl Disk {
    pub fn install(random: Rng) {
        let files = BTreeMap::new();
        let disk = Self { random, files, is_full: false, next_sync_fails: false, dies_in: None };
        DISK.set(Some(disk));
    }

    pub fn with<T>(act: impl FnOnce(&mut Self) -> T) -> T {
        DISK.with_borrow_mut(|disk| act(disk.as_mut().expect("a disk is installed")))
    }

    /// Leaves of each file what was synced, and any part of the rest.
    pub fn lose_power(&mut self) {
        let share = *self.random.choice(&[0.0, 0.5, 0.9]).unwrap();
        for (path, mut image) in std::mem::take(&mut self.files) {
            if path.exists() {
                image.write_back(&path, || self.random.f64() < share);
                fs::write(path, image.durable).unwrap();
            }
        }
    }

    fn operate(&mut self) -> io::Result<()> {
        let Some(left) = &mut self.dies_in else { return Ok(()) };
        *left = left.checked_sub(1).ok_or_else(|| io::Error::other("simulated: a crash"))?;
        Ok(())
    }

    fn image(&mut self, path: &Path) -> &mut Image {
        let whole = || Image { durable: fs::read(path).unwrap(), dirty_sectors: BTreeSet::new() };
        self.files.entry(path.into()).or_insert_with(whole)
    }
}

fn if_installed(act: impl FnOnce(&mut Disk) -> io::Result<()>) -> io::Result<()> {
    DISK.with_borrow_mut(|disk| disk.as_mut().map_or(Ok(()), act))
}

/// Comes before a write that is atomic and durable by itself.
pub fn before_creating() -> io::Result<()> {
    if_installed(|disk| {
        disk.operate()?;
        if disk.is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    })
}

pub fn before_writing(path: &Path, bytes: Range<usize>) -> io::Result<()> {
    before_creating()?;
    if_installed(|disk| {
        let sectors = bytes.start / SECTOR_BYTES..bytes.end.div_ceil(SECTOR_BYTES);
        disk.image(path).dirty_sectors.extend(sectors);
        Ok(())
    })
}

pub fn before_syncing(path: &Path) -> io::Result<()> {
    if_installed(|disk| {
        disk.operate()?;
        let (fails, mut random) = (std::mem::take(&mut disk.next_sync_fails), disk.random.fork());
        disk.image(path).write_back(path, || !fails || random.bool());
        if fails { Err(io::Error::other("simulated: a failed sync")) } else { Ok(()) }
    })
}
