# The paper's nine studies at full size, for a GPU. HRSC2016 must be on disk: add --data hrsc2016=PATH.
datasets: {nwpu: nwpu, hrsc2016: HRSC2016}
train: {epochs: 150}
targets: [yolov5su, yolov5mu, yolov8s, yolov9s, yolo11s, yolo11m, yolo12s]
studies:
  1 anchor-based sources:
    grids: {attacks: i-fgsm, sources: [yolov5s-anchor, yolov5m-anchor]}
  2 every model against every other:
    show: [table, heatmap]
    grids: {attacks: i-fgsm, sources: &targets [yolov5su, yolov5mu, yolov8s, yolov9s, yolo11s, yolo11m, yolo12s]}
  3 and 4 methods and their time:
    show: [table, gallery]
    grids:
      - {attacks: [i-fgsm, pgd-10], sources: best}
      - {attacks: [mi-fgsm, flipcolor-mi-fgsm, rcen-mi-fgsm], sources: yolov8s}
      - {attacks: [ensemble, cascade], sources: [[yolov5su, yolov8s, yolo11s]]}
      - {attacks: adm-i-fgsm, sources: yolov5s-anchor}
      - {attacks: vsm-mi-fgsm, sources: [[yolov5s-anchor, yolov5m-anchor]]}
      - {attacks: dba-ti-mi-fgsm, sources: [advyolo-wf-s, advyolo-cf-s, advyolo-hf-s]}
      - {attacks: [noise, smooth-noise]}
  5 the same attack from each source:
    show: [table, heatmap, surfaces]
    grids:
      - {attacks: dba-ti-mi-fgsm, sources: [advyolo-cf-s, yolov5su, yolov8s, yolo11s]}
      - {attacks: dba-ti-mi-fgsm, sources: *targets}
  6 steps:
    show: [table, steps]
    grids: {attacks: dba-ti-mi-fgsm, sources: advyolo-cf-s, steps: [10, 15, 20, 25, 27, 30, 35]}
  7 momentum:
    show: [table, mu]
    grids: {attacks: dba-ti-mi-fgsm, sources: advyolo-cf-s, mu: [0.1, 0.3, 0.5, 0.8, 1.0]}
  8 budget:
    show: [table, eps]
    grids: {attacks: [dba-ti-mi-fgsm, noise], sources: advyolo-cf-s, eps: [10, 15, 20, 25, 30]}
