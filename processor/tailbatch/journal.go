package tailbatch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/journal/migrate"
)

const (
	journalPrefix = "journal-"
	// openPatience fails a start on a disk that hangs. It does not bound a migration.
	openPatience = 30 * time.Second
	// journalAdvice is for whoever cannot start.
	journalAdvice = "set STORAGE_DIR (recall::directory in a config of your own) to a directory that this user can write, or STORAGE_DIR=off to keep spans in memory only"
)

var unsafeInName = regexp.MustCompile(`[^\w.]+`)

// journalPlace is where a processor's journal is, and where earlier releases kept its spans.
type journalPlace struct {
	path string
	// In the default place, siblings matches the names that it may have had with other addresses, and label stands for its other settings.
	siblings, label string
	old             migrate.Sources
}

// findJournal returns nil if the config asks for none. A journal is a folder in storage's directory, or else recall's, or else the user's state.
func (p *tailbatch) findJournal(h component.Host, pipeline host.Pipeline) (*journalPlace, error) {
	c, place, name := p.config, new(journalPlace), []string{p.settings.ID.String()}
	if c.Storage == nil && !c.Recall.HasValue() {
		return nil, nil
	}
	if len(p.instances.all) > 1 {
		name = append(name, pipeline.Name)
	}
	if r := c.Recall.Get(); r != nil {
		place.path, place.old.RecallDir = r.Directory, r.Directory
	}
	if c.Storage != nil {
		place.path, place.old.Recreate = host.FileStorage(*c.Storage, h)
		if _, isListed := h.GetExtensions()[*c.Storage]; !isListed || place.path == "" {
			return nil, fmt.Errorf("storage: %q is not a file_storage listed in service::extensions; the journal needs a directory, so name one of those, or set recall::directory instead", c.Storage)
		}
		place.old.WindowFile = migrate.WindowPath(place.path, p.settings.ID)
	}
	own := journalPrefix + folderName(name)
	if place.path != "" {
		place.path = filepath.Join(place.path, own)
		return place, nil
	}
	state, err := stateDirectory()
	if err != nil {
		return nil, fmt.Errorf("the journal has no place: %w; %s", err, journalAdvice)
	}
	// Collectors share this directory, and no two of them listen on the same addresses. One whose addresses have changed
	// knows its journal by the label, so spans never pass to a collector with another backend, key or fleet.
	place.path = filepath.Join(state, journalPrefix+folderName(append(name, host.Addresses(pipeline)...)))
	place.siblings, place.label = own+"-*", host.DestinationsHash()
	return place, nil
}

func folderName(parts []string) string {
	safe := make([]string, len(parts))
	for i, part := range parts {
		safe[i] = unsafeInName.ReplaceAllString(part, "_")
	}
	return strings.Join(safe, "-")
}

// stateDirectory follows the XDG Base Directory Specification, which ignores a relative path.
func stateDirectory() (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "tailbatch"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "tailbatch"), err
}

// notePlace returns a function that undoes any move of an open journal, which may be nil. A reload that fails must
// call it, so that the config which last ran finds its spans again.
func notePlace(j *journal.Journal, logger *zap.Logger) (moveBack func()) {
	if j == nil {
		return func() {}
	}
	directory := j.Disk().(*journal.Directory)
	was := directory.Path()
	return func() {
		if directory.Path() == was {
			return
		}
		if err := directory.Move(was); err != nil {
			logger.Error("The journal keeps the name that the failed config gave it; rename it before going back to the earlier config", zap.Error(err))
		}
	}
}

// openJournal goes on with the journal that was open before a reload, if it belongs in the same directory. Otherwise it closes that.
func openJournal(place *journalPlace, c *core.Config, earlier *journal.Journal) (*journal.Journal, error) {
	if earlier != nil {
		was := earlier.Disk().(*journal.Directory)
		if place != nil && (was.Path() == place.path || filepath.Dir(was.Path()) == filepath.Dir(place.path) && was.Move(place.path) == nil) {
			place.markOwn(was, c.Logger)
			return earlier, nil
		}
		c.Logger.Warn("The new config does not use this journal; its spans stay there for one that does", zap.String("directory", was.Path()), zap.Error(earlier.Close(journal.Patience)))
	}
	if place == nil {
		return nil, nil
	}
	directory, err := journal.Within(openPatience, func() (*journal.Directory, error) { return place.open(c.Logger) })
	if err != nil {
		return nil, place.explain(err)
	}
	losses, err := migrate.Run(place.old, directory, c.Logger)
	if err != nil {
		return nil, errors.Join(err, directory.Close())
	}
	started := time.Now()
	options := journal.Options{Limits: c.JournalLimits(), Clock: func() time.Time { return started.Add(time.Since(started)) }}
	j, err := journal.Within(openPatience, func() (*journal.Journal, error) { return journal.Open(directory, options) })
	if err != nil {
		return nil, errors.Join(place.explain(err), directory.Close())
	}
	place.markOwn(directory, c.Logger)
	j.NoteLosses(losses.Damage, losses.Gap)
	c.Logger.Info("Spans are written to a journal before they are acknowledged", zap.String("directory", place.path), zap.Duration("dropped_spans_stay_for", c.KeepFor))
	for _, other := range journal.Abandoned(filepath.Join(filepath.Dir(place.path), journalPrefix)) {
		c.Logger.Warn("Another journal here has spans that are yet to be decided or sent, and no collector is using it; to take them over, stop this one and give that folder its name",
			zap.String("directory", other))
	}
	return j, nil
}

func (place *journalPlace) open(logger *zap.Logger) (*journal.Directory, error) {
	if place.label != "" {
		if from := journal.TakeOver(place.path, place.siblings, place.label); from != "" {
			logger.Info("Going on with the journal that was left under other addresses", zap.String("was", from))
		}
	}
	return journal.OpenDirectory(place.path)
}

func (place *journalPlace) markOwn(directory *journal.Directory, logger *zap.Logger) {
	if place.label == "" {
		return
	}
	if _, err := journal.Within(journal.Patience, func() (struct{}, error) { return struct{}{}, directory.Label(place.label) }); err != nil {
		logger.Warn("The journal could not be labelled, so it will not be found if the receivers' addresses change", zap.Error(err))
	}
}

func (place *journalPlace) explain(err error) error {
	switch {
	case errors.Is(err, journal.ErrInUse):
		return fmt.Errorf("the journal %s: %w; give each a STORAGE_DIR (recall::directory in a config of your own) of its own", place.path, err)
	case errors.Is(err, journal.ErrLaterFormat):
		return fmt.Errorf("the journal %s: %w; run that release, or move the folder away to start without its spans", place.path, err)
	}
	return fmt.Errorf("the journal %s cannot be written: %w; %s", place.path, err, journalAdvice)
}
