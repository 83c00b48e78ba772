//! What Spark, Hive and Delta Lake keep among a table's files. It holds no events, or ones that will be moved
//! to their place and be read there.

/// How the names of such files and folders start.
const STARTS: [&str; 9] = [
    "_temporary",
    "__magic",
    "_delta_log",
    "_spark_metadata",
    "_metadata",
    "_common_metadata",
    "_started_",
    "_committed_",
    "_SUCCESS",
];

/// Whether `path` leads through such a name that `pattern` does not spell out.
pub fn is_bookkeeping(path: &str, pattern: &str) -> bool {
    let has = |path: &str, start: &str| path.split('/').any(|name| name.starts_with(start));
    STARTS.iter().any(|start| has(path, start) && !has(pattern, start))
}
