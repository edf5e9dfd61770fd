// Verifies a served log with golang.org/x/mod/sumdb alone, and prints what it checked.
//
//	verify URL KEY [EARLIER_CHECKPOINT_FILE...]
package main

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

const height = 8

type registry struct {
	url      string
	verifier note.Verifier
}

func check(what string, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", what, err)
		os.Exit(1)
	}
}

func require(what string, holds bool) {
	if !holds {
		check(what, fmt.Errorf("it does not hold"))
	}
}

func (r registry) get(path string) []byte {
	response, err := http.Get(r.url + "/" + path)
	check(path, err)
	defer response.Body.Close()
	require(path+" answers", response.StatusCode == http.StatusOK)
	content, err := io.ReadAll(response.Body)
	check(path, err)
	return content
}

// C2SP leaves the height out of a tile's path, and calls the data level "entries".
func (r registry) tile(tile tlog.Tile) []byte {
	return r.get(strings.NewReplacer("tile/8/data/", "tile/entries/", "tile/8/", "tile/").Replace(tile.Path()))
}

func (r registry) Height() int                     { return height }
func (r registry) SaveTiles([]tlog.Tile, [][]byte) {}

func (r registry) ReadTiles(tiles []tlog.Tile) (contents [][]byte, err error) {
	for _, tile := range tiles {
		contents = append(contents, r.tile(tile))
	}
	return contents, nil
}

// tlog.ParseTree takes only the checksum database's origin. Also gives the count of others' signatures.
func (r registry) open(checkpoint []byte) (tlog.Tree, int) {
	opened, err := note.Open(checkpoint, note.VerifierList(r.verifier))
	check("checkpoint", err)
	lines := strings.Split(opened.Text, "\n")
	require("checkpoint's origin", len(lines) == 4 && lines[0] == r.verifier.Name())
	size, err := strconv.ParseInt(lines[1], 10, 64)
	check("checkpoint's size", err)
	root, err := tlog.ParseHash(lines[2])
	check("checkpoint's root", err)
	return tlog.Tree{N: size, Hash: root}, len(opened.UnverifiedSigs)
}

func (r registry) entries(size int64) (entries [][]byte) {
	for _, tile := range tlog.NewTiles(height, 0, size) {
		// NewTiles also lists every narrower form of the last tile.
		if tile.L != 0 || (tile.W < 1<<height && tile.N<<height+int64(tile.W) != size) {
			continue
		}
		tile.L = -1
		for bundle := r.tile(tile); len(bundle) > 0; {
			end := 2 + int(binary.BigEndian.Uint16(bundle))
			entries, bundle = append(entries, bundle[2:end]), bundle[end:]
		}
	}
	require("count of entries", int64(len(entries)) == size)
	return entries
}

// Every hash that Go would store for these entries is the one that it reads from the tiles.
func rebuild(entries [][]byte, tree tlog.Tree, tiles tlog.HashReader) {
	var stored []tlog.Hash
	own := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, err error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for index, entry := range entries {
		hashes, err := tlog.StoredHashes(int64(index), entry, own)
		check("entries", err)
		stored = append(stored, hashes...)
	}
	root, err := tlog.TreeHash(tree.N, own)
	require("root of the entries", err == nil && root == tree.Hash)
	indexes := make([]int64, len(stored))
	for index := range indexes {
		indexes[index] = int64(index)
	}
	read, err := tiles.ReadHashes(indexes)
	check("tiles", err)
	require("hashes of the tiles", reflect.DeepEqual(read, stored))
}

func (r registry) checkInclusion(index int64, entry []byte, tiles tlog.HashReader) {
	head, checkpoint, _ := bytes.Cut(r.get(fmt.Sprintf("v1/proofs/%d.tlog-proof", index)), []byte("\n\n"))
	lines := strings.Split(string(head), "\n")
	require("proof's header", lines[0] == "c2sp.org/tlog-proof@v1" && lines[2] == fmt.Sprint("index ", index))
	var proof tlog.RecordProof
	for _, line := range lines[3:] {
		hash, err := tlog.ParseHash(line)
		check("proof's hash", err)
		proof = append(proof, hash)
	}
	tree, _ := r.open(checkpoint)
	check("inclusion", tlog.CheckRecord(proof, tree.N, tree.Hash, index, tlog.RecordHash(entry)))
	own, err := tlog.ProveRecord(tree.N, index, tiles)
	require("inclusion, from the tiles", err == nil && reflect.DeepEqual(own, proof))
}

func (r registry) checkConsistency(old, tree tlog.Tree) {
	var served struct{ Proof []string }
	check("consistency", json.Unmarshal(r.get(fmt.Sprintf("v1/consistency/%d/%d", old.N, tree.N)), &served))
	proof := make(tlog.TreeProof, len(served.Proof))
	for position, text := range served.Proof {
		_, err := hex.Decode(proof[position][:], []byte(text))
		check("consistency", err)
	}
	check("consistency", tlog.CheckTree(proof, tree.N, tree.Hash, old.N, old.Hash))
}

func main() {
	verifier, err := note.NewVerifier(os.Args[2])
	check("key", err)
	r := registry{os.Args[1], verifier}
	tree, others := r.open(r.get("checkpoint"))
	entries, tiles := r.entries(tree.N), tlog.TileHashReader(tree, r)
	rebuild(entries, tree, tiles)
	inclusions := 0
	for index := tree.N - 1; index >= 0; index -= 1 + index/8 {
		r.checkInclusion(index, entries[index], tiles)
		inclusions++
	}
	for _, path := range os.Args[3:] {
		checkpoint, err := os.ReadFile(path)
		check(path, err)
		old, _ := r.open(checkpoint)
		r.checkConsistency(old, tree)
	}
	fmt.Printf(`{"entries": %d, "cosignatures": %d, "inclusions": %d, "consistencies": %d}`+"\n",
		tree.N, others, inclusions, len(os.Args[3:]))
}
