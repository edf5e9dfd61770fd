"""Running suspects and reading their responses; with torch, making and embedding marks."""
