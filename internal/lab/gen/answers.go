package gen

import (
	"cmp"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// AnswersFile is the name of the answers in a set's folder.
const AnswersFile = "answers.json"

// Answers maps the id of each kept trace to its checksum, as the contest's report does.
type Answers map[string]string

// ReadAnswers loads the answers of the set in dir.
func ReadAnswers(dir string) (Answers, error) {
	path := filepath.Join(dir, AnswersFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("no answers (tracelab gen writes them): %w", err)
	}
	answers, err := ParseAnswers(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return answers, nil
}

// ParseAnswers decodes a report or an answers file.
func ParseAnswers(data []byte) (Answers, error) {
	var answers Answers
	if err := json.Unmarshal(data, &answers); err != nil {
		return nil, fmt.Errorf("not a JSON object of ids and checksums: %w", err)
	}
	if answers == nil {
		return nil, fmt.Errorf("not a JSON object of ids and checksums: %s", data)
	}
	return answers, nil
}

func (a Answers) write(dir string) error {
	data, err := json.MarshalIndent(a, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, AnswersFile), append(data, '\n'), 0o644)
}

// plantedLine is a distinct line of a kept trace, without its newline.
type plantedLine struct {
	start int64
	text  string
}

// checksum sorts lines into the contest's order and hashes them.
func checksum(lines []plantedLine) string {
	slices.SortFunc(lines, func(a, b plantedLine) int {
		return cmp.Or(cmp.Compare(a.start, b.start), strings.Compare(a.text, b.text))
	})
	sum := md5.New()
	for _, line := range lines {
		_, _ = io.WriteString(sum, line.text+"\n") // A hash takes every write.
	}
	return fmt.Sprintf("%X", sum.Sum(nil))
}
