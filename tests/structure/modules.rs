//! Reads a crate's files, and finds for each name that a file uses the file that defines it.

use std::collections::{BTreeMap, BTreeSet};

use crate::tokens::{self, is_word};

/// The parts of a path such as `crate::nats::Link`.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// Relative to src/.
    pub file: String,
    /// Every path in the file as it is written, but for those of `mod` and `pub use` lines.
    paths: BTreeSet<Path>,
    /// What each name of a `use` or a `pub use` stands for.
    bindings: BTreeMap<String, Path>,
    /// The types that the file has an `impl` for, other than of a trait.
    pub impls: BTreeSet<String>,
}

/// By their paths, which start with `crate`.
pub struct Modules(pub BTreeMap<Path, Module>);

impl Modules {
    /// Follows the `mod` lines from lib.rs. `read` gives a file's text, if the file exists.
    pub fn read(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let (mut modules, mut waiting) = (BTreeMap::new(), vec![vec!["crate".to_owned()]]);
        while let Some(path) = waiting.pop() {
            let stem = path.get(1).map_or("lib".into(), |_| path[1..].join("/"));
            let files = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
            let found = files
                .into_iter()
                .find_map(|file| Some((read(&file)?, file)));
            let (source, file) = found.unwrap_or_else(|| panic!("{stem} has no file"));
            let mut module = Module {
                file,
                ..Module::default()
            };
            for child in module.scan(&tokens::of_product(&source)) {
                waiting.push([&path[..], &[child]].concat());
            }
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// All that a module names, each both as it is written and where it is defined.
    pub fn named_by(&self, module: &Path) -> BTreeSet<Path> {
        let paths = self.0[module].paths.iter();
        paths
            .flat_map(|path| [path.clone(), self.resolve(module, path)])
            .collect()
    }

    /// The other modules that define something that a module uses.
    pub fn imported_by(&self, module: &Path) -> BTreeSet<&Path> {
        let definer = |path| {
            let path = self.resolve(module, path);
            let mut prefixes = (1..=path.len()).rev();
            let (definer, _) = prefixes.find_map(|length| self.0.get_key_value(&path[..length]))?;
            // To name a module is not yet to use anything in it.
            (definer != module && *definer != path).then_some(definer)
        };
        self.0[module]
            .paths
            .iter()
            .filter_map(|path| definer(path))
            .collect()
    }

    /// The path from `crate`, or from another crate, with all `use` lines on the way followed.
    fn resolve(&self, module: &[String], path: &[String]) -> Path {
        let mut at = module.to_vec();
        for (n, part) in path.iter().enumerate() {
            let child = [&at[..], &path[n..=n]].concat();
            let binding = self.0[&at].bindings.get(part);
            match (part.as_str(), binding) {
                ("crate", _) => at.truncate(1),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(target)) if target[0] != *part => {
                    return self.resolve(&at, &[target, &path[n + 1..]].concat());
                }
                _ if n == 0 => return path.to_vec(),
                _ => return [&at, &path[n..]].concat(),
            }
        }
        at
    }
}

impl Module {
    /// Returns the names of the modules that have files of their own.
    fn scan<'a>(&mut self, mut tokens: &'a [&'a str]) -> Vec<String> {
        let mut children = Vec::new();
        loop {
            tokens = match tokens {
                [] => return children,
                ["mod", name, ";", rest @ ..] => {
                    children.push(name.to_string());
                    rest
                }
                ["pub", "use", rest @ ..] | ["pub", "(", _, ")", "use", rest @ ..] => {
                    read_tree(rest, Vec::new(), &mut |name, path| {
                        self.bindings.insert(name.into(), path);
                    })
                }
                ["use", rest @ ..] => read_tree(rest, Vec::new(), &mut |name, path| {
                    self.paths.insert(path.clone());
                    self.bindings.insert(name.into(), path);
                }),
                ["impl", rest @ ..] => {
                    let head = rest.split(|&token| token == "{" || token == "where").next();
                    let head = head.filter(|head| !head.contains(&"for"));
                    let name = head.and_then(|head| outside_brackets(head).last());
                    self.impls.extend(name.map(str::to_owned));
                    rest
                }
                // A field or a method is no path.
                [".", ".", rest @ ..] => rest,
                [".", name, rest @ ..] if is_word(name) => rest,
                [word, ..] if is_word(word) => read_tree(tokens, Vec::new(), &mut |_, path| {
                    self.paths.insert(path);
                }),
                [_, rest @ ..] => rest,
            };
        }
    }
}

/// Of `<T> a::Name<T>`, yields `a`, `::` and `Name`.
fn outside_brackets<'a>(tokens: &[&'a str]) -> impl Iterator<Item = &'a str> {
    let mut depth = 0;
    tokens.iter().copied().filter(move |&token| {
        depth += i32::from(token == "<") - i32::from(token == ">");
        depth == 0 && token != ">"
    })
}

/// Reads a path, or a tree such as `a::{self, b::C as D}`, and returns the tokens after it. `found`
/// gets each path with the name that the path goes by.
fn read_tree<'a>(
    tokens: &'a [&'a str],
    mut path: Path,
    found: &mut dyn FnMut(&str, Path),
) -> &'a [&'a str] {
    match tokens {
        ["{", rest @ ..] => {
            let mut rest = rest;
            while rest[0] != "}" {
                rest = read_tree(rest, path.clone(), found);
                rest = rest.strip_prefix(&[","]).unwrap_or(rest);
            }
            &rest[1..]
        }
        [word, "::", next, ..] if *next != "<" => {
            path.push(word.to_string());
            read_tree(&tokens[2..], path, found)
        }
        [word, rest @ ..] => {
            if *word != "self" || path.is_empty() {
                path.push(word.to_string());
            }
            let (name, rest) = match rest {
                ["as", name, rest @ ..] if is_word(name) => (name.to_string(), rest),
                _ => (path[path.len() - 1].clone(), rest),
            };
            found(&name, path);
            rest
        }
        [] => tokens,
    }
}
