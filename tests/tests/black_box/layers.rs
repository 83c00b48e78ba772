//! The server's modules keep to the layers that the architecture page gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use qstate_tests::repository;

use crate::fixtures::files_under;

/// Each module with its layer, from the page's table of modules.
fn layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Modules |")).skip(2);
    let cells = rows.map_while(|row| row.split('|').nth(1)).enumerate();
    let modules = cells.flat_map(|(layer, cell)| {
        cell.split('`').skip(1).step_by(2).map(move |name| (name.to_owned(), layer))
    });
    modules.collect()
}

/// A module's path, such as `["state", "read"]`, or the path of an item in it.
type Path = Vec<String>;

/// Each file's code, without its comments and its tests.
fn files() -> BTreeMap<Path, String> {
    let (root, mut files) = (repository().join("server/src"), BTreeMap::new());
    for file in files_under(&root) {
        let Some(name) = file.to_str().unwrap().strip_suffix(".rs") else { continue };
        if !name.contains("tests") && !["lib", "main"].contains(&name) {
            let text = fs::read_to_string(root.join(&file)).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect();
            files.insert(name.trim_end_matches("/mod").split('/').map(Into::into).collect(), code);
        }
    }
    files
}

/// The same for each top-level module as a whole.
fn sources() -> BTreeMap<String, String> {
    let mut modules = BTreeMap::<_, String>::new();
    for (path, code) in files() {
        modules.entry(path[0].clone()).or_default().push_str(&code);
    }
    modules
}

/// The paths in a tree such as `a::{b, c::d}`, which `text` starts with.
fn paths_in(text: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), Vec::new(), String::new());
    for character in text.chars() {
        match character {
            '{' if path.ends_with(':') => prefixes.push(path.clone()),
            ',' | '}' if !prefixes.is_empty() => {
                paths.extend(Some(path).filter(|path| path.ends_with(|it| it != ':')));
                path = prefixes.last().unwrap().clone();
                if character == '}' && prefixes.pop().is_some() && prefixes.is_empty() {
                    return paths;
                }
            }
            ' ' | '\n' if !prefixes.is_empty() => {}
            it if it.is_alphanumeric() || it == '_' || it == ':' => path.push(it),
            _ => break,
        }
    }
    vec![path]
}

/// All that `module` names of this crate.
fn named_by(module: &Path, files: &BTreeMap<Path, String>) -> Vec<Path> {
    let code = &files[module];
    let starts = ["crate::", "super::"].into_iter().flat_map(|root| code.match_indices(root));
    let starts = starts.map(|(at, _)| at).filter(|at| !code[..*at].ends_with(':'));
    let starts = starts.chain(code.match_indices("use ").map(|(at, word)| at + word.len()));
    let absolute = |text: String| {
        let (mut path, first) = (module.clone(), text.split("::").next()?);
        let is_child = files.contains_key(&[module, &[first.to_owned()][..]].concat());
        for word in text.split("::") {
            match word {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                _ => path.push(word.to_owned()),
            }
        }
        (is_child || first == "crate" || first == "super").then_some(path)
    };
    starts.flat_map(|at| paths_in(&code[at..])).filter_map(absolute).collect()
}

/// Each module, with the modules that define what it names. Re-exports are followed.
fn imports() -> BTreeMap<Path, BTreeSet<Path>> {
    fn home(item: &Path, named: &BTreeMap<Path, Vec<Path>>) -> Path {
        let depth = (0..=item.len()).rfind(|it| named.contains_key(&item[..*it])).unwrap_or(0);
        let mut known = named.get(&item[..depth]).into_iter().flatten();
        let is_below = |it: &&Path| it.len() > depth + 1 && it.starts_with(&item[..depth]);
        let source = known.find(|it| is_below(it) && it.last() == item.get(depth));
        source.map_or_else(|| item[..depth].to_vec(), |source| home(source, named))
    }
    let files = files();
    let named = files.keys().map(|module| (module.clone(), named_by(module, &files))).collect();
    let homes = |items: &Vec<Path>| items.iter().map(|item| home(item, &named)).collect();
    named.iter().map(|(module, items)| (module.clone(), homes(items))).collect()
}

/// The top-level modules that import `module`.
fn importers_of(module: &str) -> BTreeSet<String> {
    let is_it = |path: &Path| path.first().is_some_and(|first| first == module);
    let importers = imports().into_iter().filter(|(by, all)| !is_it(by) && all.iter().any(is_it));
    importers.map(|(by, _)| by[0].clone()).collect()
}

#[test]
fn a_module_imports_only_from_its_own_layer_and_those_above() {
    let layers = layers();
    assert!(layers.keys().eq(sources().keys()), "the page lists {:?}", layers.keys());
    for (module, imported) in imports() {
        let is_below = |it: &&Path| it.first().is_some_and(|it| layers[it] > layers[&module[0]]);
        let below = Vec::from_iter(imported.iter().filter(is_below));
        assert!(below.is_empty(), "{module:?} imports {below:?}");
    }
}

#[test]
fn no_modules_in_one_folder_import_each_other_in_a_circle() {
    let mut edges = BTreeSet::new();
    for (module, imported) in imports() {
        for other in imported {
            if let Some(fork) = module.iter().zip(&other).position(|(one, other)| one != other) {
                edges.insert((module[..=fork].join("/"), other[..=fork].join("/")));
            }
        }
    }
    assert!(edges.contains(&("state/read".to_owned(), "state/table".to_owned())));
    // An import is part of no circle if nothing leads to it, or if it leads no further.
    loop {
        let (before, (from, to)): (_, (BTreeSet<_>, BTreeSet<_>)) =
            (edges.len(), edges.iter().cloned().unzip());
        edges.retain(|(module, imported)| to.contains(module) && from.contains(imported));
        if edges.len() == before {
            break;
        }
    }
    assert_eq!(edges, BTreeSet::new());
}

#[test]
fn no_folder_is_a_long_flat_list() {
    let mut counts = BTreeMap::<_, usize>::new();
    for file in files_under(&repository().join("server/src")) {
        *counts.entry(file.parent().unwrap().to_owned()).or_default() += 1;
    }
    counts.retain(|_, files| *files > 12);
    assert_eq!(counts, BTreeMap::new());
}

#[test]
fn only_start_up_knows_whether_a_node_is_in_a_cluster() {
    for coordinator in ["local", "cluster"] {
        let mut importers = importers_of(coordinator);
        importers.remove("simulation");
        assert_eq!(Vec::from_iter(importers), ["cli"], "{coordinator}");
    }
}

#[test]
fn a_library_or_a_clock_is_used_only_where_it_belongs() {
    let sources = sources();
    let users = |path: &str| {
        Vec::from_iter(sources.keys().filter(|it| sources[*it].contains(path)).map(String::as_str))
    };
    assert_eq!(users("rocksdb::"), ["store"]);
    assert_eq!(users("etcd_client::"), ["cluster"]);
    assert_eq!(users("axum::"), ["api"]);
    for effect in ["tokio::", "std::fs", "std::net", "std::thread"] {
        assert!(
            ["expr", "aggregate", "format", "time"].iter().all(|it| !users(effect).contains(it)),
            "{effect}"
        );
    }
    let tell_the_time = users("time::now");
    assert!(
        !["state", "operator"].iter().any(|it| tell_the_time.contains(it)),
        "replays would differ"
    );
    assert!(users("cfg!(test)").is_empty(), "tests must run the code that users do");
}
