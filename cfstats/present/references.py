"""The works that a methods paragraph can cite."""

import re

REFERENCES = {
    "Aalen and Johansen 1978": "Aalen OO, Johansen S. An empirical transition matrix for "
    "non-homogeneous Markov chains based on censored observations. Scand J Stat. 1978;5:141-150.",
    "Abadie and Imbens 2006": "Abadie A, Imbens GW. Large sample properties of matching estimators "
    "for average treatment effects. Econometrica. 2006;74:235-267.",
    "Abadie and Imbens 2011": "Abadie A, Imbens GW. Bias-corrected matching estimators for average "
    "treatment effects. J Bus Econ Stat. 2011;29:1-11.",
    "Abadie and Spiess 2022": "Abadie A, Spiess J. Robust post-matching inference. J Am Stat "
    "Assoc. 2022;117:983-995.",
    "Athey, Tibshirani and Wager 2019": "Athey S, Tibshirani J, Wager S. Generalized random "
    "forests. Ann Stat. 2019;47:1148-1178.",
    "Bang and Robins 2005": "Bang H, Robins JM. Doubly robust estimation in missing data and "
    "causal inference models. Biometrics. 2005;61:962-973.",
    "Barnard and Rubin 1999": "Barnard J, Rubin DB. Small-sample degrees of freedom with multiple "
    "imputation. Biometrika. 1999;86:948-955.",
    "Breiman 1996": "Breiman L. Stacked regressions. Mach Learn. 1996;24:49-64.",
    "Breiman 2001": "Breiman L. Random forests. Mach Learn. 2001;45:5-32.",
    "Cain et al. 2010": "Cain LE, Robins JM, Lanoy E, Logan R, Costagliola D, Hernán MA. When to "
    "start treatment? A systematic approach to the comparison of dynamic regimes using "
    "observational data. Int J Biostat. 2010;6(2):18.",
    "Callaway and Sant'Anna 2021": "Callaway B, Sant'Anna PHC. Difference-in-differences with "
    "multiple time periods. J Econom. 2021;225:200-230.",
    "Chernozhukov et al. 2018": "Chernozhukov V, Chetverikov D, Demirer M, et al. Double/debiased "
    "machine learning for treatment and structural parameters. Econom J. 2018;21:C1-C68.",
    "Cole and Hernán 2004": "Cole SR, Hernán MA. Adjusted survival curves with inverse probability "
    "weights. Comput Methods Programs Biomed. 2004;75:45-49.",
    "Cox 1972": "Cox DR. Regression models and life-tables. J R Stat Soc B. 1972;34:187-220.",
    "Danaei et al. 2013": "Danaei G, García Rodríguez LA, Cantero OF, Logan R, Hernán MA. "
    "Observational data for comparative effectiveness research: an emulation of randomised trials "
    "of statins and primary prevention of coronary heart disease. Stat Methods Med Res. "
    "2013;22:70-96.",
    "Efron and Tibshirani 1993": "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. New "
    "York: Chapman & Hall; 1993.",
    "Firth 1993": "Firth D. Bias reduction of maximum likelihood estimates. Biometrika. "
    "1993;80:27-38.",
    "Hainmueller 2012": "Hainmueller J. Entropy balancing for causal effects: a multivariate "
    "reweighting method to produce balanced samples in observational studies. Polit Anal. "
    "2012;20:25-46.",
    "Hall 1992": "Hall P. On the removal of skewness by transformation. J R Stat Soc B. "
    "1992;54:221-228.",
    "Hernán and Robins 2016": "Hernán MA, Robins JM. Using big data to emulate a target trial when "
    "a randomized trial is not available. Am J Epidemiol. 2016;183:758-764.",
    "Hoerl and Kennard 1970": "Hoerl AE, Kennard RW. Ridge regression: biased estimation for "
    "nonorthogonal problems. Technometrics. 1970;12:55-67.",
    "Ke et al. 2017": "Ke G, Meng Q, Finley T, et al. LightGBM: a highly efficient gradient "
    "boosting decision tree. Adv Neural Inf Process Syst. 2017;30.",
    "Meinshausen 2007": "Meinshausen N. Relaxed lasso. Comput Stat Data Anal. 2007;52:374-393.",
    "Robins 1986": "Robins J. A new approach to causal inference in mortality studies with a "
    "sustained exposure period: application to control of the healthy worker survivor effect. "
    "Math Model. 1986;7:1393-1512.",
    "Robins and Rotnitzky 1992": "Robins JM, Rotnitzky A. Recovery of information and adjustment "
    "for dependent censoring using surrogate markers. In: AIDS Epidemiology. Boston: Birkhäuser; "
    "1992:297-331.",
    "Robins et al. 2000": "Robins JM, Hernán MA, Brumback B. Marginal structural models and causal "
    "inference in epidemiology. Epidemiology. 2000;11:550-560.",
    "Rubin 1987": "Rubin DB. Multiple Imputation for Nonresponse in Surveys. Wiley; 1987.",
    "Sant'Anna and Zhao 2020": "Sant'Anna PHC, Zhao J. Doubly robust difference-in-differences "
    "estimators. J Econom. 2020;219:101-122.",
    "Stefanski and Boos 2002": "Stefanski LA, Boos DD. The calculus of M-estimation. Am Stat. "
    "2002;56:29-38.",
    "Tibshirani 1996": "Tibshirani R. Regression shrinkage and selection via the lasso. J R Stat "
    "Soc B. 1996;58:267-288.",
    "Uno et al. 2011": "Uno H, Cai T, Pencina MJ, D'Agostino RB, Wei LJ. On the C-statistics for "
    "evaluating overall adequacy of risk prediction procedures with censored survival data. Stat "
    "Med. 2011;30:1105-1117.",
    "van Buuren and Groothuis-Oudshoorn 2011": "van Buuren S, Groothuis-Oudshoorn K. mice: "
    "multivariate imputation by chained equations in R. J Stat Softw. 2011;45(3):1-67.",
    "van der Laan and Gruber 2012": "van der Laan MJ, Gruber S. Targeted minimum loss based "
    "estimation of causal effects of multiple time point interventions. Int J Biostat. 2012;8(1).",
    "van der Laan and Rubin 2006": "van der Laan MJ, Rubin D. Targeted maximum likelihood "
    "learning. Int J Biostat. 2006;2(1).",
    "Voter et al. 2025": "Voter SC, Dahabreh IJ, Boyer CB, Rahbar H, Kontos D, Steingrimsson JA. "
    "Counterfactual prediction from machine learning models: transportability and joint analysis "
    "for model development and evaluation using multi-source data. Diagn Progn Res. 2025.",
    "White and Royston 2009": "White IR, Royston P. Imputing missing covariate values for the Cox "
    "model. Stat Med. 2009;28:1982-1998.",
    "Wolbers et al. 2014": "Wolbers M, Blanche P, Koller MT, Witteman JCM, Gerds TA. Concordance "
    "for prognostic models with competing risks. Biostatistics. 2014;15:526-539.",
    "Yadlowsky et al. 2025": "Yadlowsky S, Fleming S, Shah N, Brunskill E, Wager S. Evaluating "
    "treatment prioritization rules via rank-weighted average treatment effects. J Am Stat Assoc. "
    "2025;120:38-51.",
    "Zou and Donner 2008": "Zou GY, Donner A. Construction of confidence limits about effect "
    "measures: a general approach. Stat Med. 2008;27:1693-1702.",
}


def cited(text: str) -> list[str]:
    """The works that a text cites as "(Author 2000)" or as "Author (2000)", alphabetically."""
    flat = re.sub(r"[()]", "", text)
    return [entry for key, entry in REFERENCES.items() if key in flat]


def with_references(text: str) -> str:
    """A paragraph, then the works that it cites."""
    works = cited(text)
    return "\n".join([text, *(["", "References", *works] if works else [])])
