package server

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"exoc/cluster"
	"exoc/engine"
	"exoc/engine/diffusion"
	"exoc/engine/op"
)

type metrics struct {
	handler                          http.Handler
	requests                         *prometheus.CounterVec
	cached                           *prometheus.CounterVec
	firstTokens                      *prometheus.HistogramVec
	images, imageSteps, imageSeconds *prometheus.CounterVec
}

func newMetrics(models Models, node *cluster.Node) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), batchCollector{models})
	with := promauto.With(registry)
	if node != nil {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: "exoc_nodes_live", Help: "Nodes that are there, this one too."}, func() float64 {
			return float64(len(node.View().Live()))
		})
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: "exoc_nodes_lost", Help: "Nodes that were, and are not now."}, func() float64 {
			v := node.View()
			return float64(len(v.Nodes) - len(v.Live()))
		})
	}
	return &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "exoc_requests_total", Help: "Requests that have ended. A stream that failed counts under its failure's status.",
		}, []string{"route", "status"}),
		cached: with.NewCounterVec(prometheus.CounterOpts{
			Name: "exoc_cached_tokens_total", Help: "Prompt tokens that came from the prefix cache.",
		}, []string{"model"}),
		firstTokens: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "exoc_time_to_first_token_seconds", Help: "From a request's arrival to each reply's first token.",
			Buckets: prometheus.ExponentialBuckets(0.01, 2, 16),
		}, []string{"model"}),
		images:       with.NewCounterVec(prometheus.CounterOpts{Name: "exoc_images_total", Help: "Pictures that were finished."}, []string{"model"}),
		imageSteps:   with.NewCounterVec(prometheus.CounterOpts{Name: "exoc_image_steps_total", Help: "Their steps."}, []string{"model"}),
		imageSeconds: with.NewCounterVec(prometheus.CounterOpts{Name: "exoc_image_seconds_total", Help: "The time that each of their phases took."}, []string{"model", "phase"}),
	}
}

func (m *metrics) count(route string, status int) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

func (m *metrics) firstToken(model string, after time.Duration, cached int) {
	m.firstTokens.WithLabelValues(model).Observe(after.Seconds())
	m.cached.WithLabelValues(model).Add(float64(cached))
}

func (m *metrics) painted(model string, r diffusion.Result) {
	m.images.WithLabelValues(model).Inc()
	m.imageSteps.WithLabelValues(model).Add(float64(r.Steps))
	for phase, took := range map[string]time.Duration{diffusion.Encoding: r.Encoding, diffusion.Denoising: r.Denoising, diffusion.Decoding: r.Decoding} {
		m.imageSeconds.WithLabelValues(model, phase).Add(took.Seconds())
	}
}

// batchMetric is one of a loaded model's figures, which move with every step.
type batchMetric struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
	of          func(engine.Stats) int64
}

func newBatchMetric(kind prometheus.ValueType, name, help string, of func(engine.Stats) int64) batchMetric {
	return batchMetric{prometheus.NewDesc("exoc_"+name, help, []string{"model"}, nil), kind, of}
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var batchMetrics = []batchMetric{
	newBatchMetric(counter, "steps_total", "Steps of the batch.", func(s engine.Stats) int64 { return s.Steps }),
	newBatchMetric(counter, "prefill_tokens_total", "Tokens that were read in chunks.", func(s engine.Stats) int64 { return s.ReadTokens }),
	newBatchMetric(counter, "decode_tokens_total", "Generated tokens that were computed.", func(s engine.Stats) int64 { return s.DecodedTokens }),
	newBatchMetric(counter, "drafted_tokens_total", "Guessed tokens that steps checked.", func(s engine.Stats) int64 { return s.DraftedTokens }),
	newBatchMetric(counter, "accepted_tokens_total", "Guessed tokens that were right.", func(s engine.Stats) int64 { return s.AcceptedTokens }),
	newBatchMetric(counter, "preemptions_total", "Times that a reply gave up its pages.", func(s engine.Stats) int64 { return s.Preemptions }),
	newBatchMetric(gauge, "replies_running", "Replies in the batch.", func(s engine.Stats) int64 { return int64(s.Running) }),
	newBatchMetric(gauge, "replies_waiting", "Replies that wait for pages, or for a place.", func(s engine.Stats) int64 { return int64(s.Waiting) }),
	newBatchMetric(gauge, "kv_tokens", "The size of the KV cache.", func(s engine.Stats) int64 { return int64(s.Pages * op.PageSize) }),
	newBatchMetric(gauge, "kv_held_tokens", "The part that replies hold.", func(s engine.Stats) int64 { return int64(s.HeldPages * op.PageSize) }),
	newBatchMetric(gauge, "kv_cached_tokens", "The part that is kept for reuse.", func(s engine.Stats) int64 { return int64(s.CachedPages * op.PageSize) }),
}

type batchCollector struct{ models Models }

func (batchCollector) Describe(to chan<- *prometheus.Desc) {
	for _, m := range batchMetrics {
		to <- m.description
	}
}

func (c batchCollector) Collect(to chan<- prometheus.Metric) {
	for name, replicas := range c.models.batches(context.Background()) {
		for _, m := range batchMetrics {
			var sum int64
			for _, stats := range replicas {
				sum += m.of(stats)
			}
			to <- prometheus.MustNewConstMetric(m.description, m.kind, float64(sum), name)
		}
	}
}
