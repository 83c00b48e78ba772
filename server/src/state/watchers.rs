//! Who watches one state, and which of their keys have changed.
//!
//! A watcher is told only a key, and reads the entry for itself. So it never sees an older value
//! after a newer, and any number of changes to a key take one place in its inbox.
//!
//! A task reports a key once, and then not again until a watcher has said that it is about to read
//! it ([`State::mark_read`](super::State::mark_read)). The cost to ingest thus follows what watchers read,
//! and not the events. A new watcher misses nothing, since it reads all of its keys after it joins.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use qstate_proto::wire::{Removal, Watched};
use tokio::sync::Notify;

/// What a key in an inbox takes besides its own bytes, roughly.
const KEY_OVERHEAD_BYTES: usize = 64;

type Inboxes = HashMap<Box<[u8]>, Vec<Arc<Inbox>>, foldhash::fast::RandomState>;

/// Tasks report to it, and any thread may subscribe.
#[derive(Default)]
pub struct Watchers(RwLock<Registry>);

#[derive(Default)]
struct Registry {
    by_key: Inboxes,
    /// By the length of the prefix.
    by_prefix: BTreeMap<usize, Inboxes>,
}

impl Registry {
    fn inboxes_for<'w>(&mut self, watched: &'w Watched) -> (&mut Inboxes, &'w [u8]) {
        match watched {
            Watched::Key(key) => (&mut self.by_key, key.as_bytes()),
            Watched::Prefix(prefix) => {
                (self.by_prefix.entry(prefix.len()).or_default(), prefix.as_bytes())
            }
        }
    }
}

impl Watchers {
    pub fn subscribe(
        self: &Arc<Self>,
        watched: Watched,
        memory: &Arc<InboxMemory>,
    ) -> Subscription {
        memory.inboxes.fetch_add(1, Relaxed);
        let changed = Mutex::new(Some(ChangedKeys::new(memory)));
        let inbox = Arc::new(Inbox { changed, wake: Notify::new() });
        let mut registry = self.0.write();
        let (inboxes, text) = registry.inboxes_for(&watched);
        inboxes.entry(text.into()).or_default().push(inbox.clone());
        Subscription { watchers: self.clone(), watched, inbox, memory: memory.clone() }
    }

    /// Tells the watchers of each key that it has changed, and why if it has been removed.
    pub(super) fn report<'k>(&self, changes: impl Iterator<Item = (&'k [u8], Option<Removal>)>) {
        let Registry { by_key, by_prefix } = &*self.0.read();
        if by_key.is_empty() && by_prefix.is_empty() {
            return;
        }
        for (key, why) in changes {
            let of_prefixes = by_prefix
                .range(..=key.len())
                .filter_map(|(length, inboxes)| inboxes.get(&key[..*length]));
            of_prefixes.chain(by_key.get(key)).flatten().for_each(|inbox| inbox.add(key, why));
        }
    }

    /// Makes every watcher look at its job again.
    pub fn wake_all(&self) {
        let Registry { by_key, by_prefix } = &*self.0.read();
        let inboxes = by_prefix.values().chain([by_key]).flat_map(HashMap::values).flatten();
        inboxes.for_each(|inbox| inbox.wake.notify_one());
    }
}

/// The memory that all of a node's inboxes share.
pub struct InboxMemory {
    max_bytes: usize,
    used_bytes: AtomicUsize,
    inboxes: AtomicUsize,
}

impl InboxMemory {
    pub fn new(max_bytes: usize) -> Arc<Self> {
        Arc::new(Self { max_bytes, used_bytes: AtomicUsize::new(0), inboxes: AtomicUsize::new(0) })
    }

    /// An inbox may use more than its share, but only while there is room.
    fn allows(&self, inbox_bytes: usize) -> bool {
        self.used_bytes.load(Relaxed) <= self.max_bytes
            || inbox_bytes <= self.max_bytes / self.inboxes.load(Relaxed).max(1)
    }
}

/// The keys that a watcher has yet to read.
pub struct ChangedKeys {
    keys: BTreeMap<String, Option<Removal>>,
    bytes: usize,
    memory: Arc<InboxMemory>,
}

impl ChangedKeys {
    pub fn new(memory: &Arc<InboxMemory>) -> Self {
        Self { keys: BTreeMap::new(), bytes: 0, memory: memory.clone() }
    }

    pub fn insert(&mut self, key: String, why: Option<Removal>) {
        let bytes = key.len() + KEY_OVERHEAD_BYTES;
        if self.keys.insert(key, why).is_none() {
            self.bytes += bytes;
            self.memory.used_bytes.fetch_add(bytes, Relaxed);
        }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &String> {
        self.keys.keys()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        let dropped = self.keys.extract_if(.., |key, _| !is_kept(key));
        let bytes: usize = dropped.map(|(key, _)| key.len() + KEY_OVERHEAD_BYTES).sum();
        self.bytes -= bytes;
        self.memory.used_bytes.fetch_sub(bytes, Relaxed);
    }

    /// Takes out the first of [`Self::keys`].
    pub fn pop(&mut self) -> Option<(String, Option<Removal>)> {
        let (key, why) = self.keys.pop_first()?;
        self.bytes -= key.len() + KEY_OVERHEAD_BYTES;
        self.memory.used_bytes.fetch_sub(key.len() + KEY_OVERHEAD_BYTES, Relaxed);
        Some((key, why))
    }
}

impl Drop for ChangedKeys {
    fn drop(&mut self) {
        self.memory.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

struct Inbox {
    /// `None` once it has overflowed.
    changed: Mutex<Option<ChangedKeys>>,
    wake: Notify,
}

impl Inbox {
    fn add(&self, key: &[u8], why: Option<Removal>) {
        let mut held = self.changed.lock();
        let Some(changed) = &mut *held else { return };
        let was_empty = changed.keys.is_empty();
        changed.insert(String::from_utf8_lossy(key).into_owned(), why);
        if !was_empty && !changed.memory.allows(changed.bytes) {
            *held = None;
        }
        drop(held);
        if was_empty {
            self.wake.notify_one();
        }
    }
}

/// One watcher's place among a state's watchers, which it leaves when this is dropped.
pub struct Subscription {
    pub watchers: Arc<Watchers>,
    pub watched: Watched,
    inbox: Arc<Inbox>,
    memory: Arc<InboxMemory>,
}

impl Subscription {
    /// Waits until there may be changes.
    pub async fn wait(&self) {
        self.inbox.wake.notified().await;
    }

    /// Empties the inbox. `None` if the watcher fell so far behind that changes were lost.
    pub fn take(&self) -> Option<ChangedKeys> {
        let mut held = self.inbox.changed.lock();
        Some(std::mem::replace(held.as_mut()?, ChangedKeys::new(&self.memory)))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.memory.inboxes.fetch_sub(1, Relaxed);
        let mut registry = self.watchers.0.write();
        let (inboxes, text) = registry.inboxes_for(&self.watched);
        if let Some(peers) = inboxes.get_mut(text) {
            peers.retain(|peer| !Arc::ptr_eq(peer, &self.inbox));
            if peers.is_empty() {
                inboxes.remove(text);
            }
        }
        registry.by_prefix.retain(|_, inboxes| !inboxes.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(watchers: &Watchers, keys: &[&str]) {
        watchers.report(keys.iter().map(|key| (key.as_bytes(), None)));
    }

    fn keys_of(subscription: &Subscription) -> Option<Vec<String>> {
        Some(subscription.take()?.keys().cloned().collect())
    }

    #[test]
    fn each_watcher_hears_once_of_its_own_keys_and_leaves_no_trace() {
        let (watchers, memory) = (Arc::new(Watchers::default()), InboxMemory::new(1 << 20));
        let all =
            [Watched::Key("a".into()), Watched::Prefix("a".into()), Watched::Prefix("".into())];
        let all = all.map(|watched| watchers.subscribe(watched, &memory));
        report(&watchers, &["ab", "a", "", "ab", "b"]);
        let heard = all.each_ref().map(|subscription| keys_of(subscription).unwrap().join(","));
        assert_eq!(heard, ["a", "a,ab", ",a,ab,b"]);

        report(&watchers, &["a"]);
        drop(all);
        let registry = watchers.0.read();
        assert!(registry.by_key.is_empty() && registry.by_prefix.is_empty());
        assert_eq!(memory.used_bytes.load(Relaxed), 0);
    }

    #[test]
    fn only_the_watcher_that_is_behind_overflows() {
        let (watchers, memory) = (Arc::new(Watchers::default()), InboxMemory::new(1000));
        let [stalled, prompt] =
            [(); 2].map(|()| watchers.subscribe(Watched::Prefix("".into()), &memory));
        for round in 0..20 {
            report(&watchers, &[&format!("a{round}"), &format!("b{round}")]);
            assert_eq!(keys_of(&prompt).map(|keys| keys.len()), Some(2));
        }
        assert_eq!(keys_of(&stalled), None);
        assert_eq!(memory.used_bytes.load(Relaxed), 0);
    }
}
