use url::Url;

use super::{path::*, *};
use crate::config::mutation::fuzz;

const WORDS: &str = "/ // . .. /. /.. /../ %2e %2E%2e %2f %5C %25 %2A %7B % \\ ; : :// * *. @ ? # \
                     { } {id} [ ] [::1] 0x7f xn-- 。 ＊ :443 GET: http https";
const PATHS: [&str; 5] =
    ["/", "/v1/items/{id}/parts", "/a/../b/./c//", "/caf%C3%A9/a%2Fb;v=1", "/a/b/%2e%2e/..%5Cc/42"];

#[test]
fn a_selector_reads_back_as_itself_from_its_text_and_from_its_parts() {
    let seeds = [
        "*",
        "payments",
        "resource:reports",
        "https://api.example.com",
        "post:HTTP://*.Example.com.:8080/v1/{id}/x",
        "https://[::ffff:10.0.0.1]:443/a/../%62",
        "GET:https://bücher.example/é",
    ];
    fuzz(5000, &seeds, WORDS, |input| {
        let Ok(selector) = String::from_utf8_lossy(input).parse::<Selector>() else { return false };
        assert_eq!(selector.to_string().parse(), Ok(selector.clone()));
        let (origin, star) = match &selector.scope {
            Scope::Everything | Scope::Named(_) | Scope::Resource(_) => return true,
            Scope::Origin(origin) => (origin, ""),
            Scope::Subdomains(parent) => (parent, "*."),
        };
        let method = selector.method.as_ref().map_or(String::new(), |method| format!("{method}:"));
        let scheme = origin.scheme().as_str();
        let authority = origin.authority();
        let plain = format!("{method}{scheme}://{star}{authority}{}", selector.path);
        // Percent-encoding can push a path over the length limit.
        if plain.len() <= 4096 {
            let again: Selector = plain.parse().unwrap();
            assert!(again.meaning() == selector.meaning(), "{plain}");
            assert_eq!(again.specificity(), selector.specificity());
        }
        true
    });
}

#[test]
fn a_template_reads_back_as_itself_and_matches_its_own_path() {
    fuzz(5000, &PATHS, WORDS, |input| {
        let text = String::from_utf8_lossy(input);
        let Ok(template) = text.parse::<Template>() else { return false };
        assert_eq!(template.to_string().parse(), Ok(template.clone()));
        assert!(template.matches(&canonical(&text)));
        true
    });
}

#[test]
fn a_path_has_one_canonical_form_and_climbs_out_or_stays_under_its_base() {
    fuzz(5000, &PATHS, WORDS, |input| {
        let path =
            format!("/{}", String::from_utf8_lossy(input.strip_prefix(b"/").unwrap_or(input)));
        let plain = canonical(&path);
        let resolved = without_dots(&path);
        assert_eq!(canonical(&plain), plain);
        assert_eq!(canonical(&resolved), plain);
        assert_eq!(without_dots(&resolved), resolved);
        assert!(!other_readings(&path).contains(&plain));
        for segment in segments(&plain) {
            looks_like_id(segment);
        }
        // The path in a request line cannot contain these characters.
        let is_foreign = |c: char| c.is_ascii_control() || " ?#".contains(c);
        if climbs_out(&path) || path.contains(is_foreign) {
            return false;
        }
        // Servers may read the path by the URL standard, unescape it first, or drop its parameters.
        let unescaped = ["%2f", "%2F", "%5c", "%5C"]
            .iter()
            .fold(path.clone(), |path, slash| path.replace(slash, "/"));
        let bare = Vec::from_iter(path.split('/').map(|part| part.split(';').next().unwrap()));
        for reading in [&path, &unescaped, &bare.join("/")] {
            let merged = Vec::from_iter(reading.split('/').filter(|part| !part.is_empty()));
            for reading in [reading, &format!("/{}", merged.join("/"))] {
                let url = Url::parse(&format!("http://a.test/the-base{reading}")).unwrap();
                assert!(url.path().starts_with("/the-base/"), "{path} is read as {url}");
            }
        }
        true
    });
}
